"""Defaults that the command line shows without importing the rest."""

MAX_TOKENS = 256
PREFILL_CHUNK = 512
