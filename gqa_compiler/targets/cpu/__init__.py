"""The CPU target: a shared library that needs only the C library."""
