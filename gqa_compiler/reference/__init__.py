"""What the right answers are. NumPy only: it shares no formula with the kernels."""
