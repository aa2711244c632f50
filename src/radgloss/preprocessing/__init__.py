"""Pixels become what an encoder reads."""
