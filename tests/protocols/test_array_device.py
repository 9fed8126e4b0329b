"""Probes and search through torch, and on implicit features, against NumPy and independent references."""

import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

import evalharness
from evalharness.kinds import retrieval
from evalharness.protocols import array_device, search
from evalharness.protocols.array_device import CPU, TorchDevice, run_on_device, select_device
from evalharness.protocols.embeddings import IndexedEmbeddings
from evalharness.protocols.probe import features, pooled_probes, principal_directions, span_probe
from evalharness.protocols.probe.linear_probe import fit_head
from tests.helpers import KeywordOracle, format_vectors, parse_vectors, read_prediction_table, score_task, write_vectors
from tests.kinds.test_retrieval import write_collection
from tests.protocols.test_probes import (
    SCORED_ROWS,
    TRAIN_ROW_COUNT,
    TRAIN_ROWS,
    generate_pairs,
    read_predictions,
    read_probabilities,
    standardize_features,
    write_pair_task,
)


def use_device(monkeypatch, selected_device):
    for module in (pooled_probes, span_probe, search):
        monkeypatch.setattr(module, "select_device", lambda *_: selected_device)


def use_implicit_features(monkeypatch):
    monkeypatch.setattr(features, "_MIN_IMPLICIT_ROW_COUNT", 1)
    monkeypatch.setattr(features, "_BLOCKS_PER_TASK", 2)
    for device_type in (array_device.ArrayDevice, TorchDevice):
        monkeypatch.setattr(device_type, "block_value_count", 1024)


@pytest.mark.parametrize("is_implicit", [False, True])
@pytest.mark.parametrize("class_count", [0, 3])
def test_probe_matches_scikit_learn_on_each_device(monkeypatch, device, class_count, is_implicit):
    u, v, expected_features, targets = generate_pairs()
    expected_features = standardize_features(expected_features)
    if class_count:
        targets, read_outputs = np.digitize(targets, [2, 7]), read_probabilities
        task = write_pair_task(u, v, targets, labels=["low", "middle", "high"])
    else:
        task, read_outputs = (
            write_pair_task(u, v, targets, kind="graded", labels=[], metrics="pearson"),
            read_predictions,
        )
    [penalty] = score_task(parse_vectors, task).regularisation
    head = (LogisticRegression if class_count else Ridge)(alpha=TRAIN_ROW_COUNT * penalty, tol=1e-10, max_iter=5000)
    head.fit(expected_features[TRAIN_ROWS], targets[TRAIN_ROWS])
    expected = (head.predict_proba if class_count else head.predict)(expected_features[SCORED_ROWS])
    if is_implicit:
        use_implicit_features(monkeypatch)
        monkeypatch.setattr(principal_directions, "_LEADING_DIRECTION_COUNT", 4)
        monkeypatch.setattr(principal_directions, "_MIN_ROWS_PER_COLUMN", 10)
    for selected_device in (CPU, TorchDevice(device)):
        use_device(monkeypatch, selected_device)
        result = score_task(parse_vectors, task)
        assert result.regularisation == [penalty]
        np.testing.assert_allclose(read_outputs(result), expected, atol=3e-3 if class_count else 0.01)


def fit_pair_head(vectors, labels, selected_device=CPU):
    """Return the scores of a head on the training rows. `vectors` has the shape (2, rows, dimensions)."""
    embeddings = IndexedEmbeddings(vectors.reshape(-1, vectors.shape[2]), np.arange(2 * len(labels)).reshape(2, -1))
    featurizer, folds = features.DenseFeaturizer(), np.arange(len(labels)) % 2
    head = run_on_device(
        selected_device,
        lambda used_device: fit_head(
            featurizer.build_matrix(embeddings, used_device), labels, 2, False, folds, lambda *_: 0
        ),
    )
    return head.predict(featurizer.build_matrix(embeddings)).scores


def test_implicit_features_tolerate_large_means_and_constant_dimensions(monkeypatch, device, pin_probe_penalty):
    u, v, _, targets = generate_pairs()
    vectors, labels = np.stack([u, v]) + np.float32([0, 0, 0, 0, 0, 100, -1000, 0]), (targets > 0).astype(int)
    vectors[..., -1] = 1e6 / 3
    expected = fit_pair_head(vectors, labels)
    use_implicit_features(monkeypatch)
    for selected_device in (CPU, TorchDevice(device)):
        np.testing.assert_allclose(fit_pair_head(vectors, labels, selected_device), expected, atol=2e-3)


def test_implicit_features_are_not_stored_and_do_not_depend_on_the_thread_count(monkeypatch, pin_probe_penalty):
    monkeypatch.setattr(features, "_MIN_IMPLICIT_ROW_COUNT", 20_000)
    monkeypatch.setattr(array_device.ArrayDevice, "block_value_count", 2**14)
    monkeypatch.setattr(principal_directions, "_SAMPLE_ROW_COUNT", 500)
    vectors = np.random.default_rng(0).standard_normal((2, 20_000, 48), np.float32)
    labels = (vectors[0, :, 0] * vectors[1, :, 0] > 0).astype(int)
    with threadpool_limits(1):
        expected = fit_pair_head(vectors, labels)
    tracemalloc.start()
    with threadpool_limits(2):
        scores = fit_pair_head(vectors, labels)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert peak_bytes < vectors.nbytes  # half the size of the features


@pytest.mark.slow
def test_span_probe_on_each_device_matches_the_cpu(monkeypatch, device, dataset_directory):
    options = {"data_dir": dataset_directory, "limit": 20, "train_limit": 60}
    expected = read_predictions(score_task(KeywordOracle, "squad/v1", **options))
    use_device(monkeypatch, TorchDevice(device))
    assert read_predictions(score_task(KeywordOracle, "squad/v1", **options)) == expected


class IntegerBackend(evalharness.Backend):
    similarity, convert_vectors = "cosine", staticmethod(np.asarray)

    def get_revision(self):
        return None

    def get_similarity(self, for_retrieval=False):
        return self.similarity

    def encode_texts(self, texts, role):
        yield range(len(texts)), self.convert_vectors(parse_vectors(texts))


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_rankings_with_ties_match_brute_force(monkeypatch, device, similarity):
    monkeypatch.setattr(retrieval, "_DOCUMENT_BATCH_SIZE", 70)
    monkeypatch.setattr(search, "_QUERY_BATCH_SIZE", 2)
    rng = np.random.default_rng(0)
    # Every score is exact in float32, up to a square root, and most scores tie.
    vectors = rng.choice([-1, 1], (250, 4)) * rng.choice([1, 2, 4], (250, 1))
    document_ids, texts = [f"{index:03}" for index in range(250)], format_vectors(vectors)
    queries = dict(zip(document_ids[:5], texts, strict=False))  # each is also a document, which it must not retrieve
    collection = write_collection(
        dict(zip(document_ids, texts, strict=True)), queries, {key: {"100": 1} for key in queries}
    )
    metric = similarity.replace("manhattan", "cityblock")
    scores = vectors[:5] @ vectors.T if metric == "dot" else (metric == "cosine") - cdist(vectors[:5], vectors, metric)
    rankings = [
        sorted(set(range(250)) - {query}, key=lambda index: (row[index], index), reverse=True)[:100]
        for query, row in enumerate(scores)
    ]
    for selected_device, convert_vectors in (
        (CPU, np.asarray),
        (CPU, sparse.csr_array),
        (TorchDevice(device), np.asarray),
    ):
        use_device(monkeypatch, selected_device)
        backend = IntegerBackend()
        backend.similarity, backend.convert_vectors = similarity, convert_vectors
        table = read_prediction_table(score_task(backend, collection)).sort_values("id")
        assert np.stack(table.prediction).astype(int).tolist() == rankings
        np.testing.assert_allclose(np.stack(table.scores), np.take_along_axis(scores, np.array(rankings), 1), atol=1e-6)


def test_out_of_memory_on_the_device_falls_back_to_the_cpu(monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    u, v, _, targets = generate_pairs()
    collection = write_collection({"1": "1 0", "2": "0 1"}, {"q": "1 2"}, {"q": {"1": 1}})
    tasks = write_pair_task(u, v, (targets > 0).astype(int)), collection
    expected = [score_task(parse_vectors, task).metrics for task in tasks]
    use_device(monkeypatch, TorchDevice("cpu"))
    monkeypatch.setattr(TorchDevice, "download_array", raise_out_of_memory)
    assert [score_task(parse_vectors, task).metrics for task in tasks] == expected


def test_products_use_full_float32_and_restore_the_precision(device):
    matrix = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    tensor = torch.from_numpy(matrix).to(device)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            product = run_on_device(
                TorchDevice(device), lambda used_device: used_device.download_array(tensor @ tensor)
            )
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(product, matrix.astype(float) @ matrix, atol=2e-4)


@pytest.mark.parametrize(
    ("requested_name", "loaded_name", "libraries", "has_driver", "expected"),
    [
        (None, "cpu", ("torch",), True, "cuda:0"),  # all vectors are cached
        (None, "cpu", ("torch",), False, "cpu"),
        (None, "cuda:1", ("torch",), True, "cuda:1"),
        (None, "cpu", (), True, "cpu"),
        (None, "hosted", (), True, "cpu"),
        ("auto", "cpu", (), True, "cuda:0"),
        ("cuda:1", "cpu", (), True, "cuda:1"),
        ("cpu", "cpu", ("torch",), True, "cpu"),
        ("mps", "mps", ("torch",), False, "cpu"),
    ],
)
def test_device_follows_the_model(monkeypatch, requested_name, loaded_name, libraries, has_driver, expected):
    monkeypatch.setattr(array_device, "_has_gpu_driver", lambda: has_driver)
    monkeypatch.setattr(
        "evalharness.backends.devices.choose_device", lambda name: (name or "auto").replace("auto", "cuda:0")
    )
    runtime = SimpleNamespace(device=requested_name)
    backend = SimpleNamespace(runtime=runtime, device=loaded_name, libraries=libraries, is_cacheable=True)
    assert select_device(backend, 10**9).name == expected and select_device(backend, 100) is CPU


@pytest.mark.slow
def test_counts_and_word_vectors_on_a_cpu_do_not_import_torch(dataset_directory):
    collection = write_collection({"1": "river", "2": "film"}, {"q": "river"}, {"q": {"1": 1}})
    program = f"""
import sys, evalharness, evalharness.protocols.array_device as array_device
array_device._MIN_GPU_VALUE_COUNT, array_device._has_gpu_driver = 0, lambda: True
models, tasks = ["tfidf", {write_vectors()!r}], ["glue/rte", {collection!r}]
results = evalharness.run(models, tasks, data_dir={str(dataset_directory)!r})
assert [result.status for result in results] == ["scored"] * 4 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
