"""Metrics and their statistics, from labels and predictions alone."""
