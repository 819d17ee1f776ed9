"""Derives a model's layers from the keys of its config, where Transformers cannot build it."""
