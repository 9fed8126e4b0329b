"""Count vectors, topic models and word vectors."""
