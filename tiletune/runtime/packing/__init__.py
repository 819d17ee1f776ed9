"""4-bit weights: reading checkpoints, and what runs where no tuned kernel does."""
