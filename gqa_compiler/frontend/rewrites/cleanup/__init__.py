"""Removes or spells out what attention leaves behind."""
