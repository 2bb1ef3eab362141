"""libgqa_ort.so: the attention kernels as a custom operator of ONNX Runtime."""
