"""Several models, or files of their probabilities, become one answer."""
