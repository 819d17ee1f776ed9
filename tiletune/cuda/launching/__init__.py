"""Launches a built-in kernel, or a chain of them, through the CUDA driver."""
