"""Each target turns a lowered module into an artifact's files. registry.py lists them."""
