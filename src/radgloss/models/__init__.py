"""Model folders and their config."""
