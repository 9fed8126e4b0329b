import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import softmax

import evalharness
from tests import tiny_hub

ROOT_DIRECTORY = Path(__file__).parent.parent
STORED_DIRECTORY = ROOT_DIRECTORY / "tests" / "stored"


def run_quietly(models, tasks, **options):
    return evalharness.run(models, tasks, quiet=True, **options)


def score_task(model, task, **options):
    [result] = run_quietly([model], [task], **options)
    assert result.status == "scored", result.traceback or result.reason
    return result


def read_prediction_table(result):
    return pd.read_parquet(result.predictions)


def encode_hashed_words(texts, dim=64):
    """Encode each of `texts` as the sum of its words' random vectors, which are seeded by a hash of the word."""
    vectors = np.zeros((len(texts), dim))
    for row_index, text in enumerate(texts):
        for word in text.lower().replace(".", " ").split():
            vectors[row_index] += np.random.default_rng(zlib.crc32(word.encode())).standard_normal(dim)
    return vectors


class KeywordOracle:
    """An oracle for the synthetic datasets. Its features are indicators of the keywords."""

    def encode(self, texts):
        return [[keyword in text for keyword in tiny_hub.KEYWORDS] for text in texts]

    def encode_tokens(self, texts):
        dim, outputs = len(self.encode([""])[0]), []
        for text in texts:
            matches = list(re.finditer(r"\w+", text))
            vectors = np.reshape(self.encode([match[0] for match in matches]), (-1, dim))
            outputs.append((vectors, [match.span() for match in matches]))
        return outputs


def parse_vectors(texts):
    """Encode each of `texts` by parsing it as space-separated floats."""
    return np.array([text.split() for text in texts], dtype=float)


def format_vectors(vectors):
    return [" ".join(map(repr, row)) for row in np.asarray(vectors, float).tolist()]


def write_vectors(path="vectors.txt", words=tiny_hub.WORDS):
    vectors = format_vectors(encode_hashed_words(words))
    Path(path).write_text("".join(f"{word} {vector}\n" for word, vector in zip(words, vectors, strict=True)))
    return str(path)


def write_task(splits, name="custom", **fields):
    """Write `splits` as a dataset, and a suite with one task that reads it. Return the suite's path."""
    tiny_hub.write_dataset(Path(f"{name}-data"), {"default": splits})
    task = {"dataset": f"./{name}-data", "texts": "text", "labels": ["no", "yes"], "metrics": "accuracy"}
    task |= {"as_published": True} | fields  # many tests use the same rows for training and scoring
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"tasks": {"task": task}}))
    return f"{name}.yaml"


def assert_same_predictions(results, expected_results, tolerance):
    """Compare scores, predictions and per-class scores, task by task."""
    for result, expected in zip(results, expected_results, strict=True):
        assert (result.status, expected.status) == ("scored", "scored"), result.traceback or expected.traceback
        assert result.metrics == pytest.approx(expected.metrics, abs=tolerance), result.task
        table, expected_table = read_prediction_table(result), read_prediction_table(expected)
        assert table.prediction.tolist() == pytest.approx(expected_table.prediction.tolist(), abs=tolerance)
        if "scores" in expected_table:
            # As probabilities: on separable rows, a probe's log-probabilities have no finite optimum.
            probabilities = np.hstack([softmax(row) for row in table.scores])
            expected_probabilities = np.hstack([softmax(row) for row in expected_table.scores])
            np.testing.assert_allclose(probabilities, expected_probabilities, atol=tolerance)


def install_plugin_module(monkeypatch, module_name, source, entry_points):
    """Write `source` and its distribution's `entry_points` to the working directory, and add it to `sys.path`."""
    Path(f"{module_name}.py").write_text(source)
    (directory := Path(f"{module_name}-1.dist-info")).mkdir()
    (directory / "METADATA").write_text(f"Name: {module_name.replace('_', '-')}\nVersion: 1\n")
    (directory / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(Path.cwd())
