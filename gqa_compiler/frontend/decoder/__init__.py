"""Proves that a graph is a decoder whose tokens can be packed with those of other sequences."""
