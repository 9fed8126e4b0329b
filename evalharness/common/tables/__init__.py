"""Parsers for users' tabular files, shared by tasks and corpora."""
