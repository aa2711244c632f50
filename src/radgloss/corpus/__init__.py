"""Folders and tables become a corpus."""
