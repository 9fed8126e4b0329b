"""transformers checkpoints and sentence-transformers repositories."""
