"""Attributes, values, CUIs and wording."""
