"""Runs a winner from the user's program. Nothing here imports Ray or Optuna."""
