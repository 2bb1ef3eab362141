"""Reads a model's graph and weights, and checks that they are whole."""
