"""Tools that every rewrite uses to change a graph."""
