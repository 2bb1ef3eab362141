"""GroupQueryAttention on a GPU. driver.py shows how the kernels fit together."""
