"""Task specifications and their data. This package does not depend on models."""
