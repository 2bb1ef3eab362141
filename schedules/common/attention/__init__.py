"""What the attention kernels of every target share."""
