"""What the commands do, as plain functions that return reports."""
