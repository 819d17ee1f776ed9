"""What came of a config: a finding, a failure or a timing."""
