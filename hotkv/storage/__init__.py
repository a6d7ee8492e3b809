"""Rows to and from SQL."""
