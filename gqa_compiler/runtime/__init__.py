"""Runs an artifact. Needs only NumPy and apache-tvm-ffi, and never imports TVM."""
