"""`gqac verify`: holds an artifact against references."""
