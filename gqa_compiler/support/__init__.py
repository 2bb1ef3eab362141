"""What every layer may use. It knows nothing of models."""
