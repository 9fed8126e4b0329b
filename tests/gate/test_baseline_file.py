"""Writing and reading the baseline file."""

import json
from pathlib import Path

import pytest

import evalharness
from tests.gate.parity import CHECK, MODEL
from tests.helpers import STORED_DIRECTORY


def test_unchanged_model_passes_and_update_is_idempotent(run_cli, baseline):
    original_bytes = baseline.read_bytes()
    assert run_cli(*CHECK).status == 0 and run_cli(*CHECK, "--update").status == 0
    assert baseline.read_bytes() == original_bytes
    assert len(original_bytes) < 2000
    assert str(Path.cwd()).encode() not in original_bytes


def test_changed_prediction_changes_few_baseline_lines(run_cli, baseline):
    original_lines = baseline.read_text().splitlines()
    Path("other.py").write_text(MODEL.replace("wrong=0", "wrong=1"))
    run_cli(*CHECK, "--update", "-m", "other:encode")
    changed_lines = [
        new_line
        for old_line, new_line in zip(original_lines, baseline.read_text().splitlines(), strict=True)
        if old_line != new_line
    ]
    # The score, the metric and one line of predictions.
    assert len([line for line in changed_lines if "other" not in line]) == 3


def test_baseline_omits_secrets(run_cli, baseline):
    run_cli(*CHECK, "--update", "-m", "parity:encode,api_key=hunter2,wrong=1")
    assert json.loads(baseline.read_text())["run"]["models"] == ["parity:encode,wrong=1"]
    assert "hunter2" not in baseline.read_text()


@pytest.mark.parametrize(
    ("edit_text", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: text.replace('"n": 200', '"n": 201'), "corrupt"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "newer evalharness"),
        (lambda text: '{"name": "some other file"}', "not a baseline"),
    ],
)
def test_invalid_baseline_is_rejected_and_preserved(run_cli, baseline, edit_text, message):
    baseline.write_text(edited_text := edit_text(baseline.read_text()))
    assert message in run_cli(*CHECK).error and message in run_cli(*CHECK, "--update", "-m", "bow").error
    assert baseline.read_text() == edited_text


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(STORED_DIRECTORY.glob("baseline-*.json")), ids=lambda path: path.name)
def test_released_baseline_formats_pass(file):
    check_results = evalharness.check(file)
    assert check_results.passed
    assert [check_result.baseline for check_result in check_results] == [
        entry["score"] for entry in json.loads(file.read_text())["results"]
    ]


def test_update_does_not_resolve_models_again(baseline, monkeypatch):
    monkeypatch.setattr("evalharness.gate.stored_models.resolve_model", None)
    assert not evalharness.update_baseline(baseline, {}, quiet=True).failed
