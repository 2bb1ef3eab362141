"""Text generation from a compiled language model."""
