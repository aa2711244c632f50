"""A model folder and cases become descriptions."""
