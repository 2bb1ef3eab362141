"""Code that several test files use. No test file imports another."""
