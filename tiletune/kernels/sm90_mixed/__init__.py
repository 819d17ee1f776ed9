"""The Hopper kernel for 4-bit weights."""
