"""Checks and times candidates, here or on another host. Needs no compiler."""
