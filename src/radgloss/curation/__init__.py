"""Sorting, auditing, exporting, teaching, and the analysis of a corpus."""
