"""What computes it: a config, its description, its source and its launch."""
