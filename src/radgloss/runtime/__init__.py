"""A model folder becomes descriptions."""
