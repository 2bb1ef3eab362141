"""Products with constant weights, dense or quantized, and their formulas."""
