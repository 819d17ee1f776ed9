"""How a job shows that it is alive, says how far it is, and is stopped."""
