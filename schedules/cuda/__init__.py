"""Kernels for NVIDIA GPUs, and the host functions that launch them."""
