"""`gqac demo`, and the small model that it builds."""
