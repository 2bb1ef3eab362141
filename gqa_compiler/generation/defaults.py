"""Defaults that the command line shows without importing the rest."""

MAX_TOKENS = 256
PREFILL_CHUNK = 512
CUDA_PREFILL_CHUNK = 2048
MAX_BATCH = 32
CUDA_MAX_BATCH = 256
