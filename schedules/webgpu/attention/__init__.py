"""Attention in core WGSL: no subgroups, and float32 arithmetic whatever the storage."""
