"""Finds and reads the files of a model: its graph, its tokenizer and its settings."""
