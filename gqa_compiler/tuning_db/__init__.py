"""Tuning records: their format, where they are stored, and which one a compile takes."""
