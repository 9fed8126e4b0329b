"""Scores are compared only under the same metric code, and combined only in the same unit."""

import json
from pathlib import Path

import pytest

import evalharness
from tests.gate.parity import CHECK, write_parity_task
from tests.helpers import run_quietly
from tests.metric_modules import write_error_rate_module
from tests.plugin_identity.sample_package import ENTRY_POINTS, edit_file, write_suite
from tests.reports.parsing import parse_tables

UPDATE = [*CHECK, "--update", "-m", "linear,shift=4", "-t", "custom.yaml"]


@pytest.mark.parametrize(
    ("metric", "edit", "reason"),
    [
        ("mae", ("sample/metrics.py", "abs(", "0.5 * abs("), "metric code changed"),
        ("mae", ("sample/constants.py", "1", "0.5"), "metric code changed"),
        ("errors", ("sample/kind.py", "float(target", "0.5 * float(target"), "metric code"),
        ("mae", ("sample/kind.py", "float(target", "0.5 * float(target"), "kind definition changed"),
        ("mae", ("custom.yaml", "metrics:", "bias: -1\n    metrics:"), "kind definition changed"),
    ],
)
def test_changed_metric_or_kind_is_not_comparable(run_cli, metric, edit, reason):
    write_suite(task={"metrics": metric})
    assert run_cli(*UPDATE, "--tolerance", "1").status == 0
    results = run_quietly("linear,shift=4,name=before", "custom.yaml")
    edit_file(*edit)
    [check_result] = evalharness.check("baseline.json", quiet=True)
    assert check_result.outcome == "invalid" and reason in check_result.reason
    results += run_quietly("linear,shift=4,name=after", "custom.yaml")
    assert len(parse_tables(evalharness.leaderboard(results))) == 2
    with pytest.raises(evalharness.InputError, match="metric code or kind definition"):
        evalharness.compare(results, "before", "after")


def test_back_end_in_the_package_of_the_metric_is_checked_after_an_edit(run_cli):
    run_cli(*UPDATE, "--tolerance", "1")
    edit_file("sample/backend.py", "OFFSET = 0", "OFFSET = 2")
    edit_file("sample/metrics.py", "mae =", "# a comment\nmae =")
    [check_result] = evalharness.check("baseline.json", quiet=True)
    assert (check_result.outcome, check_result.baseline, check_result.score) == ("fell", 4, 6)


def test_baseline_without_plugin_digests_passes(run_cli):
    run_cli(*UPDATE, "--tolerance", "1")
    content = json.loads(Path("baseline.json").read_text())
    for name in "metric code", "kind definition":
        del content["results"][0]["fingerprints"][name]
    Path("baseline.json").write_text(json.dumps(content))
    assert run_cli(*CHECK).status == 0


@pytest.mark.slow
def test_changed_evaluate_module_is_not_comparable(run_cli):
    task = write_parity_task(**write_error_rate_module())
    assert run_cli(*CHECK, "--update", "-m", "bow", "-t", task, "--limit", "19").status == 0
    assert run_cli(*CHECK).status == 0
    edit_file("error_rate.py", "/ len(", "/ 2 / len(")
    assert "metric code changed" in run_cli(*CHECK).out


@pytest.mark.parametrize(("second_metric", "expected_average"), [("mae", 4), ("mse", None)])
def test_average_requires_one_unit(second_metric, expected_average):
    write_suite(first={"metrics": "mae"}, second={"metrics": second_metric})
    results = run_quietly({"shifted": "linear,shift=4", "exact": "linear"}, "custom.yaml")
    [comparison] = evalharness.compare(results, "shifted", "exact")
    assert (comparison.average and comparison.average.first) == expected_average
    assert ("| Average" in evalharness.leaderboard(results)) == bool(expected_average)


@pytest.mark.parametrize("tolerance", ["5", "custom=5"])
def test_tolerance_over_different_units_is_rejected(run_cli, tolerance):
    write_suite(first={"metrics": "mae"}, second={"metrics": "mse"})
    expected = "--tolerance custom/first=VALUE --tolerance custom/second=VALUE"
    assert expected in run_cli(*UPDATE, "--tolerance", tolerance).error
    assert run_cli(*UPDATE, *expected.replace("VALUE", "1").split()).status == 0
    assert expected in run_cli(*CHECK, "--tolerance", tolerance).error
    assert run_cli(*CHECK, "--tolerance", "custom/first=0").status == 0


@pytest.mark.parametrize(
    ("old_name", "name", "model", "task"),
    [
        ("mae", "pearson", "linear", {"kind": "graded", "metrics": "pearson"}),
        ("echo", "graded", "linear", {"kind": "graded", "metrics": "pearson"}),
        ("echo", "graded", "linear", {"kind": "graded", "metrics": "pearson", "bias": 1}),
        ("linear", "counts", "linear", {"metrics": "mse"}),
        ("linear", "counts", "bow", {"metrics": "mse"}),
    ],
)
def test_plugin_with_builtin_name_is_rejected_when_used(run_cli, old_name, name, model, task):
    edit_file(ENTRY_POINTS, f"{old_name} =", f"{name} =")
    write_suite(task=task)
    assert f"'{name}' is built in, but the plug-in sample." in run_cli("run", "-m", model, "-t", "custom.yaml").error


def test_unused_builtin_name_is_not_rejected(run_cli):
    edit_file(ENTRY_POINTS, "mse =", "pearson =")
    edit_file(ENTRY_POINTS, "echo =", "graded = sample.kind:Echo\necho =")
    assert run_cli("run", "-m", "linear", "-t", "custom.yaml").status == 0
