"""Torch modules only. Nothing here is imported unless PyTorch is needed."""
