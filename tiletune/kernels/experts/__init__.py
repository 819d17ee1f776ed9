"""Mixture-of-experts layers on Hopper."""
