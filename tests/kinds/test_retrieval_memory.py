"""Retrieval keeps the vectors of one batch of documents in memory."""

import tracemalloc
from dataclasses import replace

import numpy as np

import evalharness
from evalharness.kinds import retrieval
from evalharness.protocols.evaluator import EvaluationJob
from evalharness.protocols.session import ModelSession
from tests.helpers import (
    score_task,
)
from tests.kinds.test_retrieval import write_collection


def test_peak_memory_is_bounded_by_the_batch_size(monkeypatch):
    monkeypatch.setattr(retrieval, "_DOCUMENT_BATCH_SIZE", 100)
    directory = write_collection({str(index): f"w{index}" for index in range(4000)}, {"q": "w1"}, {"q": {"1": 1}})
    score_task("bow", directory)  # so that imports are not counted
    tracemalloc.start()
    score_task(lambda texts: np.ones((len(texts), 5000), np.float32), directory)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4000 * 5000 * 4 / 4


class LayeredBackend(evalharness.Backend):
    """Cacheable vectors of eight layers, in which a text's number selects one dimension."""

    layer_count, dimension = 8, 250

    def get_revision(self):
        return "1"

    def encode_texts(self, texts, role):
        is_selected = np.arange(self.dimension) == np.array(texts, int)[:, None] % self.dimension
        yield range(len(texts)), np.tile(is_selected, self.layer_count)


def test_peak_memory_of_layers_and_cache_is_bounded_by_the_batch_size(monkeypatch):
    monkeypatch.setattr(retrieval, "_DOCUMENT_BATCH_SIZE", 800)
    monkeypatch.setattr("evalharness.protocols.embeddings._MAX_LAYER_VECTORS", 400)
    monkeypatch.setattr("evalharness.inference.engine.InferenceEngine.fingerprint", "layered")  # slow when traced
    engine = evalharness.load(LayeredBackend()).engine
    examples = retrieval.read_collection(
        write_collection({f"{index:04}": str(index) for index in range(2400)}, {"q": "7"}, {"q": {"0007": 1}}),
        "test",
        None,
    )
    job, [evaluator] = EvaluationJob(None, examples, None, 0), retrieval.Retrieval().get_evaluators(None).values()
    engine.embed_texts(["0"])  # so that imports are not counted
    for expected_cached_count in (0, 2401):
        tracemalloc.start()
        predictions = evaluator.predict(replace(job, session=ModelSession()), engine)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert predictions.values[0][:10] == [f"{index:04}" for index in range(2257, 0, -250)]
        assert predictions.stats.cached_count == expected_cached_count
        assert peak_bytes < 800 * 8 * 250 * 4  # all layers of one batch
