"""Prediction from the similarity of vectors, with no training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evalharness.backends.capabilities import TextEncoder
from evalharness.common.arrays import Array, compute_squared_norms
from evalharness.inference.engine import InferenceEngine
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions, TrainingInput
from evalharness.tasks.examples import Examples

_PAIR_BATCH_SIZE = 8192


@dataclass
class SimilarityEvaluator(Evaluator):
    """Calls `predict_examples`. A model that needs fitting is first fitted on the texts that `get_corpus` returns."""

    predict_examples: Callable[[EvaluationJob, EmbeddingProvider], Predictions]
    fits_on_training_split: bool = False
    get_corpus: Callable[[Examples], list[str]] = lambda examples: examples.all_texts + examples.background
    requires = frozenset({TextEncoder})
    allows_missing = True  # for a word that is out of vocabulary

    def get_training_input(self, spec: Any, engine: InferenceEngine) -> TrainingInput:
        return "texts" if self.fits_on_training_split and engine.backend.needs_fit else None

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        provider = EmbeddingProvider(engine, job.session, self.get_corpus(job.training or job.pool or job.evaluation))
        predictions, notes = self.predict_examples(job, provider), []
        if engine.backend.needs_fit and job.training is None:
            notes.append("fitted on the task's own unlabelled texts, as it has no training texts")
        return replace(predictions, stats=provider.stats, notes=notes)


def compute_pair_similarities(columns: list[list[str]], provider: EmbeddingProvider, fill_value: float = 0) -> Array:
    """Return the model's similarity of each pair in two `columns`. The cosine with a zero vector is `fill_value`."""
    similarity = provider.engine.backend.get_similarity()
    vectors, pair_indices = provider.embed_texts(columns, is_scored=True)
    scores = np.empty(pair_indices.shape[1])
    for start in range(0, len(scores), _PAIR_BATCH_SIZE):
        batch = slice(start, start + _PAIR_BATCH_SIZE)
        u, v = vectors[pair_indices[0, batch]].astype(np.float64), vectors[pair_indices[1, batch]]
        if similarity in ("cosine", "dot"):
            scores[batch] = (u * v).sum(axis=1)
        else:
            scores[batch] = -np.linalg.norm(u - v, ord=1 if similarity == "manhattan" else 2, axis=1)
    if similarity != "cosine":
        return scores
    norms = np.sqrt(compute_squared_norms(vectors)[pair_indices].prod(axis=0))
    # Rounded so that equally similar pairs, such as identical texts, tie instead of being ranked by rounding error.
    return np.divide(scores, norms, out=np.full_like(scores, fill_value), where=norms > 0).round(7)
