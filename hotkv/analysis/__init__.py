"""Answers from the logs that people already have: how much repeats, and what breaks a provider's cache."""
