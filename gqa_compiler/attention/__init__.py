"""The one definition of attention: what is computed, free of any target or schedule."""
