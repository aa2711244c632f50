"""Text becomes concepts."""
