"""Rows and reports become JSONL, CSV, Parquet or an HTML page."""
