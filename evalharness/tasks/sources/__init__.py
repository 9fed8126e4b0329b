"""Readers of datasets and data files."""
