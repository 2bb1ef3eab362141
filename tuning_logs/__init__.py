"""Tuning records that ship with the compiler."""
