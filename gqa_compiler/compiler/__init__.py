"""`compile` and `inspect`. pipeline.py lists every phase from the ONNX file to the artifact."""
