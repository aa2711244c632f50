"""Altered and made-up training pictures."""
