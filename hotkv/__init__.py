"""HotKV: caches, budgets and books for language-model calls, over the Redis protocol."""
