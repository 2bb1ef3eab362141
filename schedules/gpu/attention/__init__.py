"""What the attention kernels of every GPU share."""
