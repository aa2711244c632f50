"""Folders and tables become a corpus; run files."""
