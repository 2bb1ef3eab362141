"""What the kernels of every GPU target share."""
