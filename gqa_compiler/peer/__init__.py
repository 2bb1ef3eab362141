"""Runs an artifact's source model in ONNX Runtime on the same inputs, for verify and bench."""
