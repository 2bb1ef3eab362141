"""Kernel generators: where and in what order the shared definitions are computed."""
