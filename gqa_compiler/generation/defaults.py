"""Defaults that the command line shows without importing the rest."""

MAX_TOKENS = 256
OPEN_ENDED_TOKENS = 4096  # for a reply that may fill the context, if no file gives its length
PREFILL_CHUNK = 512
GPU_PREFILL_CHUNK = 2048
MAX_BATCH = 32
CUDA_MAX_BATCH = 256
