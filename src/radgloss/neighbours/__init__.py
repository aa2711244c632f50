"""Nearest vectors, on FAISS."""
