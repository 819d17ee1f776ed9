"""Whether a stored outcome holds for today's binary, and whether that binary may run."""
