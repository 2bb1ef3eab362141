"""Relax passes, one to a file. gqa_compiler/compiler/pipeline.py puts them in order."""
