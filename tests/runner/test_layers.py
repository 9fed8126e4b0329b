"""`layer=all` scores every layer from one forward pass."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import evalharness
from tests import tiny_elmo
from tests.helpers import run_quietly, score_task

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("task", ["glue/stsb", "superglue/wic", "mmlu/astronomy"])
@pytest.mark.parametrize("family", ["bert", "t5", "elmo"])
def test_layer_scores_match_single_layer_runs(build_tiny_model, dataset_directory, family, task):
    model = tiny_elmo.save_elmo(Path("tiny-elmo")) if family == "elmo" else build_tiny_model(family)
    models = [f"{model},layer={layer}" for layer in ("all", 0, 1, 2)]
    result, *layer_results = run_quietly(models, task, data_dir=dataset_directory)
    expected = [layer_result.score for layer_result in layer_results]
    assert [result.metrics[f"layer_{layer}"] for layer in range(3)] == pytest.approx(expected, abs=1e-4)
    assert result.score == result.metrics["layer_2"]
    assert result.cost.texts_encoded == layer_results[0].cost.texts_encoded


def test_texts_are_encoded_once_and_scores_are_plotted_by_layer(build_tiny_model, dataset_directory, monkeypatch):
    adapter, encoded_texts = evalharness.load(f"{build_tiny_model('bert')},layer=all"), []
    encode_texts = adapter.engine.backend.encode_texts

    def record_texts(texts, role):
        encoded_texts.extend(texts)
        return encode_texts(texts, role)

    monkeypatch.setattr(adapter.engine.backend, "encode_texts", record_texts)
    result = score_task(adapter, "glue/stsb", data_dir=dataset_directory)
    assert len(encoded_texts) == len(set(encoded_texts)) > 0
    plot = ElementTree.fromstring(evalharness.leaderboard([result], "svg"))
    [line] = plot.iterfind(".//{*}g[@id='plot-1-line-2']/{*}path")
    x, y = np.array([point.split() for point in line.get("d")[1:].split("L")], float).T
    layer_scores = [result.metrics[f"layer_{layer}"] for layer in range(3)]
    assert (np.diff(x) > 0).all() and np.corrcoef(y, layer_scores)[0, 1] < -0.999  # SVG's y axis points down
    assert "by layer" in evalharness.leaderboard([result], "html")
    evalharness.check_adapter(adapter)
