"""Fitting a probe on precomputed vectors, against scikit-learn."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evalharness
from benchmarks.common import Comparison, get_data_directory, time_alternating
from evalharness.protocols.embeddings import EmbeddingProvider, IndexedEmbeddings
from evalharness.protocols.evaluator import EvaluationJob
from evalharness.protocols.probe.pooled_probes import LabelProbe
from evalharness.runner.task_loader import TaskLoader
from evalharness.runner.task_registry import select_tasks
from evalharness.runner.validation import build_scorer


def benchmark_dense_probes() -> Iterator[Comparison]:
    yield _compare_with_sklearn("minilm", "glue/mrpc")
    yield _compare_with_sklearn("minilm", "xnli/en")


def benchmark_sparse_probes() -> Iterator[Comparison]:
    yield _compare_with_sklearn("tfidf", "glue/sst2")
    yield _compare_with_sklearn("tfidf", "glue/qqp")


def _build_features(embeddings: IndexedEmbeddings) -> Any:
    blocks = [embeddings.vectors[indices] for indices in embeddings.indices]
    if len(blocks) == 2:
        blocks += [abs(blocks[0] - blocks[1]), blocks[0] * blocks[1]]
    return sparse.hstack(blocks, format="csr") if sparse.issparse(embeddings.vectors) else np.hstack(blocks)


def _fit_sklearn_probe(embeddings: IndexedEmbeddings, labels: np.ndarray) -> Any:
    with warnings.catch_warnings(action="ignore"):  # the solver often reaches max_iter=100 before converging
        head = LogisticRegressionCV(scoring="accuracy")
        pipeline = head if sparse.issparse(embeddings.vectors) else make_pipeline(StandardScaler(), head)
        return pipeline.fit(_build_features(embeddings), labels)


def _compare_with_sklearn(model_name: str, task_name: str) -> Comparison:
    loader = TaskLoader(get_data_directory(), seed=0)
    [(_, task)] = select_tasks([task_name], loader)
    evaluation = loader.load_scored(task, task.split)
    training = loader.load_training(task, None, lambda: evaluation)
    job = EvaluationJob(task, evaluation, build_scorer(task), seed=0, training=training)
    provider = EmbeddingProvider(evalharness.load(model_name).engine, job.session, training.all_texts)
    provider.precompute_embeddings(evaluation.all_texts, training.all_texts)
    (peer_seconds, peer_probe), (seconds, probe) = time_alternating(
        partial(_fit_sklearn_probe, provider.embed_texts(training.texts, is_scored=False), training.labels),
        partial(LabelProbe, job, training, provider),
        round_count=1,
    )
    features = _build_features(provider.embed_texts(evaluation.texts, is_scored=True))
    peer_accuracy = (peer_probe.predict(features) == evaluation.labels).mean()
    accuracy = (probe.predict(evaluation, provider).values == evaluation.labels).mean()
    # The two probes use different penalty grids and folds, so their heads are similar but not identical.
    agreement = f"accuracy {accuracy:.3f}, against {peer_accuracy:.3f}"
    if accuracy < peer_accuracy - 0.01:
        agreement += ", **lower by more than 0.01**"
    workload = f"Fit a probe: {model_name}, {task_name}, {len(training):,} rows"
    return Comparison(workload, "`LogisticRegressionCV`", peer_seconds, seconds, agreement)
