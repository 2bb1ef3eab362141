"""Symbolic sizes and shapes of an ONNX graph, for both the rewrites and the importer."""
