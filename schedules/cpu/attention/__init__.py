"""Grouped-query attention on a CPU. `driver` checks, appends and picks a tiled kernel."""
