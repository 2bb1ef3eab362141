"""Matrix products, with plain or quantized weights."""
