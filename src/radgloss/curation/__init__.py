"""Corrections, concepts taught from examples, and the analysis of a corpus."""
