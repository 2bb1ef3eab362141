"""ONNX-to-ONNX passes that turn other spellings of attention into GroupQueryAttention."""
