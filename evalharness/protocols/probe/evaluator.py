"""Trains a probe on frozen vectors, and predicts with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from evalharness.backends.capabilities import TextEncoder
from evalharness.common.digests import compute_digest
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.stats import InferenceStats
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.tasks.examples import Examples


class Probe(Protocol):
    def predict(self, examples: Examples, provider: EmbeddingProvider) -> Predictions: ...


@dataclass
class ProbeEvaluator(Evaluator):
    train_probe: Callable[[EvaluationJob, Examples, EmbeddingProvider], Probe]
    supports_shortcuts: bool = False
    requires = frozenset({TextEncoder})
    cross_validates = True

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        task, training = job.task, job.training
        assert training is not None

        def train_probe() -> tuple[EmbeddingProvider, Probe]:
            provider = EmbeddingProvider(engine, job.session, training.all_texts)
            return provider, self.train_probe(job, training, provider)

        # XNLI's 15 languages share one probe, as do MNLI's two splits.
        metrics = list(job.tuning_scorer.metrics), repr(task.evaluate)
        cache_key = compute_digest(training.fingerprint, task.kind_values, metrics)
        provider, probe = job.session.get_or_train_head(cache_key, job.seed, train_probe)
        predictions = replace(probe.predict(job.evaluation, provider), stats=provider.stats)
        provider.stats = InferenceStats(train_truncated_count=provider.stats.train_truncated_count)  # for the next task
        return predictions

    def predict_folds(
        self, job: EvaluationJob, folds: list[EvaluationJob], engine: InferenceEngine
    ) -> Iterator[Predictions]:
        training_sets = [fold.training for fold in folds if fold.training is not None]
        provider = EmbeddingProvider(engine, job.session)
        if not engine.backend.needs_fit and job.evaluation.spans is None:
            training_texts = (text for training in training_sets for text in training.all_texts)
            provider.precompute_embeddings(job.evaluation.all_texts, training_texts)
        for fold, training in zip(folds, training_sets, strict=True):
            if engine.backend.needs_fit:  # the vocabulary must also exclude the scored fold
                provider = EmbeddingProvider(engine, job.session, training.all_texts)
            predictions = self.train_probe(fold, training, provider).predict(fold.evaluation, provider)
            yield replace(predictions, stats=provider.stats)
            provider.stats = InferenceStats()
