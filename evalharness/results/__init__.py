"""Typed results and their store."""
