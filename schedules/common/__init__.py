"""What the kernels of every target share."""
