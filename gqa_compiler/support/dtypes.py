"""Element types, by their NumPy names."""

FLOAT_TYPES = ("float32", "float16", "bfloat16")
