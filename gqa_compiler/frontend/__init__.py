"""From an ONNX file to a Relax module: load it, rewrite its graph, then convert each node."""
