"""Element types, by their NumPy names."""

HALVES = ("float16", "bfloat16")
FLOAT_TYPES = ("float32", *HALVES)
