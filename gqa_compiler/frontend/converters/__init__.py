"""A converter for each ONNX operator. Every file here is found without being listed."""
