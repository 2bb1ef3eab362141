"""Reads each spelling of attention, and fuses or expands it."""
