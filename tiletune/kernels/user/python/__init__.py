"""Loads and calls a user's Python, on a GPU or traced without one. The driver never does."""
