"""What converters work with: their registry, the values so far, and constant folding."""
