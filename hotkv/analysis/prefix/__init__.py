"""Finds what keeps a provider's prompt cache from hitting, and what mending it would save."""
