"""Runs a log of questions through the real caches, to show what they would save and get wrong."""
