"""Descriptions and pictures become files."""
