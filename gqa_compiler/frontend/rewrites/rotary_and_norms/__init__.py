"""Folds the rotation and the norms of queries and keys into attention."""
