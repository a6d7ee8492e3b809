"""The exact and semantic caches, on one entry store."""
