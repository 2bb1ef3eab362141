"""OpenAI's HTTP API over a TextGenerator. It needs the `serve` extra."""
