"""Every report respects a metric's direction and display scale."""

import json
import re
from base64 import b64encode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import evalharness
from evalharness.reports.comparison_markdown import render_comparisons
from evalharness.reports.terminal import format_result_line, print_tables
from evalharness.results.record import MetricFormat, SuiteInfo
from evalharness.results.store import ResultStore
from tests.helpers import encode_hashed_words, run_quietly
from tests.reports.parsing import parse_plot_series, parse_score, parse_tables

ACCURACY = MetricFormat()
LOSS = MetricFormat(direction="minimize", display_scale=1)
ERROR_RATE = MetricFormat(direction="minimize")
BIAS = MetricFormat(direction="none", display_scale=1)
SCORES = {"high": 0.8, "low": 0.2, "near_low": 0.201}
LOSS_SUFFIX = " (lower is better, unscaled)"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return run_quietly(encode_hashed_words, "starter/polarity", limit=60, out=tmp_path_factory.mktemp("results"))[0]


@pytest.fixture
def build_suite(template):
    """Return a function that builds a result for each model in `SCORES` on one task per format, named t0, t1, ..."""

    def build_results(*formats, name="suite"):
        tasks = {f"{name}/t{index}": metric_format for index, metric_format in enumerate(formats)}
        suite = SuiteInfo(name=name, title=name, groups={task: task for task in tasks})
        cost = template.cost.model_copy(update={"texts_encoded": 1, "encoding_seconds": 1.0})
        rng, results = np.random.default_rng(0), []
        for task, metric_format in tasks.items():
            for model, score in SCORES.items():
                fields = {"model": model, "task": task, "suite": suite, "cost": cost, "flags": [], "majority": 0.5}
                fields |= {"score": score, "interval": (score - 0.02, score + 0.02), "metrics": {"value": score}}
                fields["resamples"] = b64encode(rng.normal(score, 0.01, 1000).astype("<f4").tobytes()).decode()
                fields["metric_formats"] = dict.fromkeys(["score", "value"], metric_format)
                results.append(template.model_copy(update=fields))
        return results

    return build_results


def render_tables(results):
    """Return each Markdown table as {model: {heading: cell}}."""
    tables = parse_tables(evalharness.leaderboard(results))
    return [{model: cells for (model, _), cells in table.items()} for table in tables]


@pytest.mark.parametrize(
    ("metric_format", "value", "expected"),
    [
        (ACCURACY, -0.0001, "0.0"),
        (ERROR_RATE, 0.1234, "12.3"),
        (LOSS, 0.91234, "0.9123"),
        (LOSS, 23.456, "23.46"),
        (LOSS, 999.99, "1000"),
        (LOSS, 50257.4, "50257"),
        (LOSS, 3.2e12, "3.200e+12"),
        (LOSS, 1.5e-6, "1.500e-06"),
        (BIAS, -1.234, "-1.23"),
        (BIAS, 0.0004, "0.0004000"),
        (MetricFormat(display_scale=1000), 0.0123, "12.30"),
    ],
)
def test_value_precision(metric_format, value, expected):
    assert metric_format.format_value(value) == expected


def test_minimized_suite_is_ranked_and_averaged_in_its_format(build_suite):
    [table] = render_tables(build_suite(LOSS, LOSS))
    assert list(table) == ["low", "near_low", "high", "majority class"]
    assert table["low"][f"t0{LOSS_SUFFIX}"] == "**0.2000** [0.1800, 0.2200]"
    for heading in f"Average{LOSS_SUFFIX}", f"t0{LOSS_SUFFIX}":
        best_cell, tied_cell, worst_cell, majority_cell = (cells[heading] for cells in table.values())
        assert best_cell.startswith("**0.2000**") and re.fullmatch(r"0.2010 \[.*\] =", tied_cell)
        assert re.fullmatch(r"0.8000 \[.*\]", worst_cell) and majority_cell == "0.5000"


def test_unscored_row_is_ranked_last_under_minimized_metric(build_suite):
    results = [result.model_copy(update={"score": 100 * result.score}) for result in build_suite(LOSS)]
    failure = {"model": "failing", "status": "failed", "score": None, "metrics": {}, "metric_formats": {}}
    [table] = render_tables([*results, results[0].model_copy(update=failure)])
    assert list(table)[:4] == ["low", "near_low", "high", "failing"]
    assert table["failing"] == {f"t0{LOSS_SUFFIX}": "failed"}


@pytest.mark.parametrize("other_format", [LOSS, ERROR_RATE, BIAS, MetricFormat(display_scale=1)])
def test_mixed_suite_averages_only_default_format(build_suite, other_format):
    results = build_suite(ACCURACY, other_format, ACCURACY)
    results = [result.model_copy(update={"score": 7.0}) if result.task == "suite/t1" else result for result in results]
    [table] = render_tables(results)
    assert list(table)[:3] == ["high", "near_low", "low"] and parse_score(table["high"]["Average"]) == 80
    [comparison] = evalharness.compare(results, "high", "low")
    assert (comparison.average.first, comparison.average.direction, comparison.left_out) == (0.8, "maximize", [])
    assert "one direction and scale: t1\n" in evalharness.leaderboard(results)
    assert ("one direction and scale: t1\n" in render_comparisons([comparison])) == (other_format != BIAS)


def test_suite_of_mixed_non_default_formats_has_no_average(build_suite):
    results = build_suite(LOSS, LOSS, ERROR_RATE)
    assert "Average" not in evalharness.leaderboard(results) and "| Mean" not in evalharness.leaderboard(results)
    assert evalharness.compare(results, "high", "low")[0].average is None


def test_metric_without_direction_is_not_ranked_averaged_plotted_or_compared(build_suite):
    results = build_suite(BIAS, BIAS)
    [table] = render_tables(results)
    assert list(table)[:3] == sorted(SCORES) and list(table["low"]) == ["t0 (unscaled)", "t1 (unscaled)"]
    assert not re.search(r"[*=]", str(table))
    with pytest.raises(evalharness.InputError, match="nothing to plot"):
        evalharness.leaderboard(results, "svg")
    with pytest.raises(evalharness.InputError, match="no scores to compare"):
        evalharness.compare(results, "high", "low")


def test_overview_keeps_each_suite_format(build_suite):
    losses = build_suite(LOSS, LOSS, name="a")
    assert next(iter(render_tables(losses + build_suite(LOSS, LOSS, name="b"))[0])) == "low"
    results = losses + build_suite(ACCURACY, ACCURACY, LOSS, name="b")
    overview = render_tables(results)[0]
    assert list(overview)[:3] == ["high", "near_low", "low"]
    assert overview["low"][f"a{LOSS_SUFFIX}"].startswith("**0.2000**") and overview["high"]["b"].startswith("**80.0**")
    assert "one direction and scale: t2 of b" in evalharness.leaderboard(results, overview=True)


def test_breakdown_and_standard_deviation_use_their_formats(build_suite):
    fields = {"metrics": {"value": 0.8, "share": 0.25}, "breakdowns": ["share"], "seed_scores": [0.7, 0.8, 0.9]}
    cells = render_tables([build_suite(LOSS)[0].model_copy(update=fields)])[0]["high"]
    assert cells[f"t0{LOSS_SUFFIX}"].endswith("±0.1000")
    assert (cells[f"t0 value{LOSS_SUFFIX}"], cells["t0 share"]) == ("0.8000", "25.0")


@pytest.mark.parametrize(
    ("output_format", "best_cell"), [("md", "**0.2000**"), ("latex", r"\textbf{0.2000}"), ("html", "<b>0.2000</b>")]
)
def test_documents_state_direction_and_scale(build_suite, output_format, best_cell):
    page = evalharness.leaderboard(build_suite(LOSS), output_format)
    assert best_cell in page and f"t0{LOSS_SUFFIX}" in page and "times 100 unless their column" in page


def test_csv_is_independent_of_format(build_suite):
    assert evalharness.leaderboard(build_suite(LOSS), "csv") == evalharness.leaderboard(build_suite(ACCURACY), "csv")


def test_heat_map_is_strongest_at_lowest_loss(build_suite):
    page = evalharness.leaderboard(build_suite(*[LOSS] * 4), "html")
    levels = dict(re.findall(r'data-score="([\d.]+)" style="--level: ([\d.]+)%', page))
    assert (levels["0.2"], levels["0.8"]) == ("100.0", "0.0") and "the lower the score" in page
    assert "data-ascending><button>t0" in page
    assert "Heat map" not in evalharness.leaderboard(build_suite(*[ACCURACY] * 4, LOSS), "html")


def test_plot_uses_metric_format(build_suite):
    [plot] = ElementTree.fromstring(evalharness.leaderboard(build_suite(LOSS), "svg"))
    assert [name for name, *_ in parse_plot_series(plot)] == ["low", "near_low", "high"]
    assert {"lower is better", "0.8"} <= {text.text for text in plot.iterfind(".//{*}text")}


def test_terminal_output_uses_metric_format(build_suite, capsys):
    results = build_suite(LOSS)
    assert "0.8000 [0.7800, 0.8200]  (lower is better, unscaled, " in format_result_line(results[0], reused=True)
    print_tables(results)
    assert re.search(rf"t0{re.escape(LOSS_SUFFIX)} +0.2000 .* = +0.8000", capsys.readouterr().out)


def test_replacement_message_uses_previous_format(build_suite, monkeypatch):
    monkeypatch.setattr("evalharness.common.progress.log_message", (messages := []).append)
    store = ResultStore(Path("results"))
    for metric_format, score in (LOSS, 23.456), (ACCURACY, 0.5):
        store.save_result(build_suite(metric_format)[0].model_copy(update={"score": score, "predictions": None}))
    assert messages == ["high  suite/t0  replaces an earlier score of 23.46"]


@pytest.mark.parametrize("models", [("high", "low"), ("low", "high")])
def test_compare_names_lower_loss_as_better(build_suite, run_cli, monkeypatch, models):
    monkeypatch.setattr(evalharness, "read_results", lambda _: build_suite(LOSS, LOSS))
    page = run_cli("compare", "results", *models).out
    scores = "0.8000 | 0.2000 | +0.6000 [0.5" if models[0] == "high" else "0.2000 | 0.8000 | -0.6000 [-0.6"
    assert all(f"| {name}{LOSS_SUFFIX} | low | {scores}" in page for name in ("Average", "t0", "t1"))
    assert "times 100 unless their row" in page
    [comparison] = json.loads(run_cli("compare", "results", *models, "--json").out)
    for score_difference in comparison["average"], *comparison["tasks"]:
        assert (score_difference["direction"], score_difference["display_scale"]) == ("minimize", 1)
        assert score_difference["difference"] == pytest.approx(score_difference["first"] - score_difference["second"])


@pytest.mark.parametrize("other_format", [ERROR_RATE, MetricFormat(display_scale=1), BIAS])
def test_results_in_different_formats_are_not_comparable(build_suite, other_format):
    results = [build_suite(ACCURACY)[0], build_suite(other_format)[1]]
    assert len(render_tables(results)) == 2
    with pytest.raises(evalharness.InputError, match="different metrics or metric formats"):
        evalharness.compare(results, "high", "low")
