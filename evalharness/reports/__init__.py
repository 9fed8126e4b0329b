"""Leaderboards and comparisons from stored results."""
