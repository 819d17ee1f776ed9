"""One product: its operands, and the plans that run it."""
