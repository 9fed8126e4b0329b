"""`check` follows a metric's direction and display scale."""

from pathlib import Path

import pytest

import evalharness
from evalharness.results.record import MetricFormat
from tests.gate.parity import CHECK, MODEL, write_parity_task
from tests.metric_modules import write_error_rate_module


@pytest.fixture
def set_metric_format(monkeypatch):
    """Return a function that overrides the format of every score, so that accuracy can act as a loss."""

    def set_format(direction, display_scale):
        metric_format = MetricFormat(direction=direction, display_scale=display_scale)
        monkeypatch.setattr(
            evalharness.Result, "get_metric_format", lambda self: metric_format if self.metrics else MetricFormat()
        )

    return set_format


@pytest.mark.parametrize(
    ("scale", "settings", "rules", "outcome", "reason"),
    [
        (100, "wrong=20", {}, "passed", ""),
        (100, "right=2", {}, "passed", "within the tolerance of 1 point(s)"),
        (100, "right=3", {}, "fell", "rose by more than 1 point(s)"),
        (100, "wrong=14,right=20", {"only_significant": True}, "passed", "but not significantly"),
        (100, "right=12", {"only_significant": True}, "fell", "rose by"),
        (1, "right=6", {"tolerance": 0.03}, "passed", "within the tolerance"),
        (1, "right=6", {"tolerance": 0.02}, "fell", "rose by more than 0.02 point(s)"),
        (1000, "right=1", {}, "fell", "rose by"),
    ],
)
def test_increase_in_minimized_metric_fails(baseline, set_metric_format, scale, settings, rules, outcome, reason):
    set_metric_format("minimize", scale)
    evalharness.update_baseline(baseline, {}, quiet=True)
    [check_result] = evalharness.check(baseline, [f"parity:encode,{settings}"], rules, quiet=True)
    assert check_result.outcome == outcome and reason in check_result.reason and "fell" not in check_result.reason


def test_summary_uses_metric_format(run_cli, baseline, set_metric_format):
    set_metric_format("minimize", 1)
    run_cli(*CHECK, "--update", "--tolerance", "0.01")
    outcome = run_cli(*CHECK, "-m", "parity:encode,right=6")
    assert outcome.status == 1 and "custom/task (lower is better, unscaled)" in outcome.out
    assert "| 0.9000 | 0.9300 | +0.03000 [0.0" in outcome.out
    Path("raising.py").write_text("def encode(texts): raise OSError")
    assert "| 0.9000 |  |" in run_cli(*CHECK, "-m", "raising:encode").out


@pytest.mark.parametrize("metric_format", [("minimize", 100), ("maximize", 1), ("none", 100)])
def test_changed_metric_format_is_invalid(baseline, set_metric_format, metric_format):
    assert "metric_format" not in baseline.read_text()
    set_metric_format(*metric_format)
    [check_result] = evalharness.check(baseline, rules={"tolerance": 100}, quiet=True)
    assert check_result.outcome == "invalid" and "direction or display scale changed" in check_result.reason


def test_metric_without_direction_is_rejected(run_cli, baseline, set_metric_format):
    set_metric_format("none", 100)
    original_text = baseline.read_text()
    assert "direction 'none'" in run_cli(*CHECK, "--update").error and baseline.read_text() == original_text
    baseline.write_text(original_text.replace('"n": 200', '"metric_format": {"direction": "none"}, "n": 200'))
    assert evalharness.check(baseline, quiet=True)[0].outcome == "invalid"


@pytest.mark.slow
def test_direction_of_evaluate_metric_reaches_check(run_cli):
    Path("parity.py").write_text(MODEL)
    task = write_parity_task(**write_error_rate_module())
    assert run_cli(*CHECK, "--update", "-m", "parity:encode", "-t", task, "--limit", "19").status == 0
    outcome = run_cli(*CHECK, "-m", "parity:encode,wrong=200")
    assert outcome.status == 1 and "rose by more than 1" in outcome.out and "example(s) regressed" in outcome.out
