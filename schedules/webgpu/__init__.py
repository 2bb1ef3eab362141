"""Kernels for WebGPU. They run on a default device unless their host function asks for more."""
