"""Metrics that a task loads with the `evaluate` library."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import fbeta_score

import evalharness
from tests.helpers import encode_hashed_words, read_prediction_table, run_quietly, score_task, write_task
from tests.metric_modules import format_metric_module

F_BETA_MODULE = format_metric_module(
    "percent", "FACTOR * fbeta_score(references, predictions, beta=beta, zero_division=0)"
)


class FingerprintedEncoder:
    """An encoder whose results are reused, so only a change in the metric can cause a rerun."""

    fingerprint, encode = "1", staticmethod(encode_hashed_words)


def write_module(path="beta.py", factor=100):
    Path(path).write_text(F_BETA_MODULE.replace("FACTOR", str(factor)))


def write_f2_task(source="./beta.py", metrics="f2", breakdowns=(), **module_options):
    rng = np.random.default_rng(0)
    texts = [f"w{index % 7} x{index}" for index in range(18)]
    splits = {split: {"text": texts, "label": rng.integers(2, size=18)} for split in ("train", "validation")}
    modules = {"f2": {"source": source, "key": "percent", "arguments": {"beta": 2}, "scale": 100} | module_options}
    return write_task(splits, metrics=metrics, breakdowns=list(breakdowns), evaluate=modules)


def compute_expected_f2(result):
    table = read_prediction_table(result)
    return fbeta_score(table.label, table.prediction, beta=2)


@pytest.mark.slow
def test_editing_a_local_module_invalidates_results():
    for factor in (100, 50):
        write_module(factor=factor)
        result = score_task(FingerprintedEncoder(), write_f2_task())
        assert result.score > 0
        assert result.metrics == pytest.approx({"f2": factor / 100 * compute_expected_f2(result)})


def test_value_above_the_scale_fails_the_task():
    write_module(factor=1000)
    [result] = run_quietly(encode_hashed_words, write_f2_task())
    assert result.status == "failed" and "set its 'scale'" in result.reason


@pytest.mark.parametrize("direction", ["minimize", "none"])
def test_metrics_with_different_directions_are_rejected(run_cli, direction):
    write_module()
    error = run_cli("run", "-m", "bow", "-t", write_f2_task(metrics=["accuracy", "f2"], direction=direction)).error
    assert "the 'metrics' accuracy, f2 differ in direction or scale" in error and "'breakdowns'" in error
    assert not Path("results").exists()


def test_breakdown_may_have_another_direction():
    write_module()
    result = score_task("bow", write_f2_task(metrics="accuracy", breakdowns=["f2"], direction="minimize"))
    assert result.metrics == pytest.approx({"accuracy": result.score, "f2": compute_expected_f2(result)})


def test_hub_module_requires_trust_remote_code(monkeypatch, tmp_path):
    requested_paths = []

    class MockHubHandler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requested_paths.append(self.path)

    Path("org/beta").mkdir(parents=True)
    write_module("org/beta/beta.py")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(MockHubHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url_template = f"http://127.0.0.1:{server.server_port}/{{path}}/{{name}}"
        monkeypatch.setattr("evaluate.config.HUB_EVALUATE_URL", url_template)
        monkeypatch.setattr("evaluate.config.DOWNLOADED_EVALUATE_PATH", tmp_path / "downloads")
        try:
            with pytest.raises(evalharness.InputError, match="trust_remote_code: true"):
                run_quietly("bow", write_f2_task("org/beta"))
            assert requested_paths == []
            result = score_task("bow", write_f2_task("org/beta", trust_remote_code=True))
        finally:
            server.shutdown()
    assert requested_paths and result.score == pytest.approx(compute_expected_f2(result))
