"""Builds a model with Transformers on the meta device, and reads its layers."""
