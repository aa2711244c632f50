"""Metrics, their statistics and reports."""
