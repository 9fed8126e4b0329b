"""`check` and `compare` score stored predictions as the run scored them."""

import json
from pathlib import Path

import numpy as np
import pytest

import evalharness
from tests.gate.parity import CHECK
from tests.helpers import read_prediction_table, run_quietly
from tests.plugin_identity.sample_package import ROW_COUNT, edit_file, write_suite
from tests.table_helpers import write_csv

UPDATE = [*CHECK, "--update", "-m", "linear", "-t", "custom.yaml"]
MODELS = {"exact": "linear", "shifted": "linear,shift=1"}


def test_large_predictions_are_stored_exactly(run_cli):
    write_csv(["text", "label"], [(1_000_000 + index,) * 2 for index in range(ROW_COUNT)], "rows.csv")
    run_cli(*UPDATE, "--tolerance", "0.5", "--significant")
    [unchanged_result] = evalharness.check("baseline.json", quiet=True)
    assert unchanged_result.change == (0, (0, 0), 1) and not unchanged_result.flips
    [shifted_result] = evalharness.check("baseline.json", ["linear,shift=1"], quiet=True)
    assert (shifted_result.outcome, shifted_result.change) == ("fell", (1, (1, 1), 0))

    content = json.loads(Path("baseline.json").read_text())
    content["results"][0]["predictions"] = [[1e6] * ROW_COUNT]  # rounded to 5 digits, as in earlier releases
    Path("baseline.json").write_text(json.dumps(content))
    assert evalharness.check("baseline.json", quiet=True)[0].change == (0, (0, 0), 1)


def test_small_regression_in_a_small_unit_fails(run_cli):
    edit_file("sample/metrics.py", "abs(", "1e-9 * abs(")
    run_cli(*UPDATE, "--tolerance", "0")
    assert run_cli(*CHECK, "-m", "linear,shift=1").status == 1


def test_infinite_prediction_is_stored(run_cli):
    edit_file("sample/kind.py", "np.array(numbers, float)", "np.array([-np.inf, *numbers[1:]])")
    write_suite(task={"metrics": "errors"})
    run_cli(*UPDATE)
    assert len(evalharness.check("baseline.json", ["linear,shift=1"], quiet=True)[0].flips) == ROW_COUNT - 1


@pytest.mark.parametrize(
    "column",
    [
        "np.fromiter(([int(n)] * int(1 + n % 2) for n in numbers), object)",
        "np.fromiter(({str(n), 'a'} for n in numbers), object)",
        "np.fromiter(((n, n) for n in numbers), object)",
        "np.fromiter((np.array([n, 0]) for n in numbers), object)",
        "np.array([[str(n), 'a'] for n in numbers])",
    ],
    ids=["lists", "sets", "tuples", "arrays", "string matrix"],
)
def test_container_predictions_are_checked_and_compared(run_cli, column):
    edit_file("sample/kind.py", "np.array(numbers, float)", column)
    write_suite(task={"metrics": "errors"})
    assert run_cli(*UPDATE).status == 0 and run_cli(*CHECK).status == 0
    outcome = run_cli(*CHECK, "-m", "linear,shift=1")
    assert outcome.status == 1 and f"+100.0 [100.0, 100.0] | {ROW_COUNT} / 0" in outcome.out
    run_quietly(MODELS, "custom.yaml")
    assert f"exact does better on {ROW_COUNT} example" in run_cli("compare", "results", *MODELS).out


@pytest.mark.parametrize("expression", ["0.5", "np.zeros(3)", "1 / 0", "['a'] * len(targets)"])
def test_invalid_example_scores_are_reported(run_cli, expression):
    edit_file("sample/kind.py", "-np.array(list(map(count_errors, targets, predictions)))", expression)
    run_quietly(MODELS, "custom.yaml")
    assert "score_examples of the kind 'echo' should return" in run_cli("compare", "results", *MODELS).error


def test_changed_examples_follow_a_per_row_metric():
    rows = [(index, index**2 / 10) for index in range(60)]
    write_csv(["text", "label"], rows, "rows.csv")
    write_suite(task={"kind": "graded", "metrics": "mae", "protocols": "probe"})
    models = {"linear": "linear", "cubic": lambda texts: [[float(text) ** 3] for text in texts]}
    results = run_quietly(models, "custom.yaml")
    tables = list(map(read_prediction_table, results))
    first_errors, second_errors = (np.abs(table.label - table.prediction).to_numpy() for table in tables)
    differences = second_errors - first_errors
    expected = [(tables[0].id[index], differences[index] > 0) for index in np.argsort(-np.abs(differences))]
    [task] = evalharness.compare(results, "linear", "cubic")[0].tasks
    assert [(diff.id, diff.first_is_better) for diff in task.flips] == expected
