"""Safe writes, locks, format versions, the cache and URLs."""
