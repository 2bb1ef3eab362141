"""Builds shared libraries, for the CPU and for CUDA's host code."""
