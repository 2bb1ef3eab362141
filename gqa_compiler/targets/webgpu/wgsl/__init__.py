"""Prints a kernel as WGSL.

TVM's own printer refuses 64-bit integers, prints invalid code for 8-bit and bfloat16 buffers and
for infinities, rounds literals to 7 digits, and has neither atomics nor float16 without shader-f16.
"""
