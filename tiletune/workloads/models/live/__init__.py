"""Reads the layers of a PyTorch model that is in memory."""
