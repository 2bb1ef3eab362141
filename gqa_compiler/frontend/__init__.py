"""Reads ONNX files and converts them to Relax."""
