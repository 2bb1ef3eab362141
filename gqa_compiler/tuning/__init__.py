"""Searches the knobs of the kernel generators, and keeps what was found. Knows no target."""
