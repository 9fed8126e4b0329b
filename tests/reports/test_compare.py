import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evalharness
from tests.helpers import (
    KeywordOracle,
    encode_hashed_words,
    format_vectors,
    parse_vectors,
    read_prediction_table,
    run_quietly,
    write_task,
)
from tests.simulation import simulate_tests


def build_column_encoder(column):
    return lambda texts: parse_vectors(texts)[:, [column]]


def write_noisy_task(name="custom", row_count=600, seed=0):
    """Write a task whose texts contain three noisy copies of the label, with standard deviations 0.5, 0.5 and 2."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=row_count)
    split = {"text": format_vectors(labels[:, None] + rng.normal(0, [0.5, 0.5, 2], (row_count, 3))), "label": labels}
    return write_task({"train": split | {"text": [f"{text} 0" for text in split["text"]]}, "validation": split}, name)


MODELS = {"accurate": build_column_encoder(0), "equal": build_column_encoder(1), "noisy": build_column_encoder(2)}


def test_difference_matches_paired_t_test():
    results = run_quietly(MODELS, write_noisy_task())
    is_correct = {
        result.model: (read_prediction_table(result).label == read_prediction_table(result).prediction).to_numpy(float)
        for result in results
    }
    for other_model in ("equal", "noisy"):
        [task] = evalharness.compare(results, "accurate", other_model)[0].tasks
        expected = stats.ttest_rel(is_correct["accurate"], is_correct[other_model])
        assert task.difference == pytest.approx(is_correct["accurate"].mean() - is_correct[other_model].mean())
        assert task.interval == pytest.approx(tuple(expected.confidence_interval()), abs=0.004)
        assert task.p == pytest.approx(expected.pvalue, abs=0.03) and task.significant == (other_model == "noisy")
        winning_ids = {diff.id for diff in task.flips if diff.first_is_better}
        assert winning_ids == set(np.flatnonzero(is_correct["accurate"] > is_correct[other_model]))
        assert len(task.flips) == (is_correct["accurate"] != is_correct[other_model]).sum()


def test_leaderboard_marks_statistical_ties_with_best():
    run_quietly(MODELS, write_noisy_task())
    cells = {
        line.split("|")[1].strip(): line
        for line in Path("results/leaderboard.md").read_text("utf-8").splitlines()
        if "| probe |" in line
    }
    assert sorted(("**" in cells[name], " = " in cells[name]) for name in ("accurate", "equal")) == [
        (False, True),
        (True, False),
    ]
    assert "=" not in cells["noisy"]


def test_p_values_are_holm_corrected():
    results = run_quietly(MODELS, [write_noisy_task(f"custom{seed}", 100, seed) for seed in range(3)])
    raw_p_values = sorted(
        evalharness.compare(results, "accurate", "noisy", tasks=[f"custom{seed}"])[0].tasks[0].p for seed in range(3)
    )
    corrected_p_values = sorted(
        comparison.tasks[0].p for comparison in evalharness.compare(results, "accurate", "noisy")
    )
    assert corrected_p_values == pytest.approx(np.maximum.accumulate(np.array(raw_p_values) * [3, 2, 1]))
    assert raw_p_values[0] > 0


@pytest.mark.slow
def test_suite_average_is_compared(dataset_directory, run_cli):
    results = run_quietly(
        {"oracle": KeywordOracle(), "weak": lambda texts: encode_hashed_words(texts, 2)},
        "glue",
        data_dir=dataset_directory,
    )
    [comparison] = evalharness.compare(results, "weak", "oracle")
    differences = {task.task: task.difference for task in comparison.tasks}
    mnli = (differences.pop("glue/mnli_matched") + differences.pop("glue/mnli_mismatched")) / 2
    assert comparison.average.difference == pytest.approx(np.mean([*differences.values(), mnli]))
    assert comparison.average.interval[0] < comparison.average.difference < comparison.average.interval[1] < 0
    page = run_cli("compare", "results", "weak", "oracle").out
    assert "| Average † | oracle |" in page.replace("§", "")
    assert "It is dreadful" in page
    assert "| negative | positive | negative |" in page
    assert json.loads(run_cli("compare", "results", "weak", "oracle", "--json").out)[0]["average"]["p"] < 0.001


def test_protocol_mismatch_is_reported(dataset_directory, run_cli):
    run_quietly("bow", "glue/stsb", data_dir=dataset_directory)
    run_quietly("tfidf", "glue/stsb", data_dir=dataset_directory, protocol="similarity")
    page = run_cli("compare", "results", "bow", "tfidf").out
    assert page.index("The protocols differ, probe against similarity: every task") < page.index("| Better |")
    run_quietly("bow", "glue/stsb", data_dir=dataset_directory, protocol="similarity")
    assert "differ," not in run_cli("compare", "results", "bow", "tfidf").out
    assert (
        "probe against similarity"
        in run_cli("compare", "results", "bow", "bow", "--protocol-a", "probe", "--protocol-b", "similarity").out
    )


def test_different_examples_or_versions_are_rejected(dataset_directory, run_cli):
    run_quietly("bow", "glue/rte", data_dir=dataset_directory, limit=40)
    run_quietly("tfidf", "glue/rte", data_dir=dataset_directory, limit=40, seed=1)
    assert "different examples or versions of glue/rte" in run_cli("compare", "results", "bow", "tfidf").error
    assert "Did you mean 'tfidf'?" in run_cli("compare", "results", "bow", "tfdif").error
    rows = {"text": ["a", "b"] * 20, "label": [0, 1] * 20}
    for model, version in (("bow", 1), ("tfidf", 2)):
        run_quietly(model, write_task({"train": rows, "validation": rows}, version=version), out="versions")
    assert "different examples or versions" in run_cli("compare", "versions", "bow", "tfidf").error


@pytest.mark.slow
def test_text_answers_are_compared(dataset_directory, run_cli):
    run_quietly({"oracle": KeywordOracle(), "lsa": "lsa,dim=1"}, "squad/v2", data_dir=dataset_directory)
    assert "| (no answer) | (no answer) | ordinary |" in run_cli("compare", "results", "oracle", "lsa").out


@pytest.mark.slow
@pytest.mark.parametrize("case", ["accuracy, 5 rows per unit", "MCC"])
def test_intervals_and_paired_test_are_calibrated(case):
    # The bounds are 95% and 5%, plus or minus three standard errors.
    coverage, false_positive_rate = simulate_tests(case, trial_count=300)
    assert 0.91 <= coverage <= 0.985
    assert 0.015 <= false_positive_rate <= 0.09
