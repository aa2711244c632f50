"""A corpus becomes a model folder."""
