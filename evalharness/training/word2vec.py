"""Trains word2vec and fastText with gensim."""

from pathlib import Path

from evalharness.backends.lexical.embedding_table import EmbeddingTable
from evalharness.common import progress
from evalharness.common.gensim_process.client import call_gensim
from evalharness.training.config import FastTextConfig, Word2VecConfig
from evalharness.training.tokenized_corpus import TokenizedCorpus


def train_vectors(
    corpus: TokenizedCorpus, config: Word2VecConfig, epochs: int, model_path: Path | None = None
) -> EmbeddingTable | None:
    """Return the vectors, or write them to `model_path` in fastText's binary format."""
    options = config.model_dump(include={"window", "negative", "seed", "workers"})
    options |= {"vector_size": config.dim, "min_count": corpus.min_count, "sg": int(not config.cbow), "epochs": epochs}
    options |= {"bucket": config.buckets} if isinstance(config, FastTextConfig) else {}
    inputs = {"corpus_path": corpus.path, "word_counts": corpus.vocabulary, "total_words": corpus.word_count}
    with progress.track_step("  training", epochs) as advance:
        result = call_gensim("train_word_vectors", advance, options=options, model_path=model_path, **inputs)
    return None if model_path else EmbeddingTable(**result)
