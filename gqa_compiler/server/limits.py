"""The server's limits, which the command line shows without importing the rest."""

MAX_BODY_BYTES = 4 << 20  # about a million tokens of text
MAX_REPLIES = 512
MAX_CHOICES = 64  # of one request
MAX_LOGPROBS = 20
BODY_SECONDS = 60
DRAIN_SECONDS = 60
