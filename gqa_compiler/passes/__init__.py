"""Relax passes, one to a file. gqa_compiler/pipeline.py puts them in order."""
