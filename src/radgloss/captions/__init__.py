"""Grounded captions are written from a description, and free ones are decoded."""
