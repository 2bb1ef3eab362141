"""`gqac bench`: times an artifact beside ONNX Runtime."""
