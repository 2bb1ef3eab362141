"""Packs projections, and turns the standard's quantized products into MatMulNBits."""
