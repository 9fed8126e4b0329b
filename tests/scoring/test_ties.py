"""A score does not depend on the order of choices, and tied choices share the credit equally."""

import csv
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import evalharness
from tests import tiny_hub
from tests.helpers import encode_hashed_words, read_prediction_table, run_quietly, score_task, write_task


def write_choice_file(path, rows):
    """Write `rows` of a question, its choices and the correct choice to the CSV file `path`."""
    with Path(path).open("w", newline="") as file:
        letters = "ABCDEF"[: len(rows[0][1])]
        records = ([question, *choices, letters[choices.index(answer)]] for question, choices, answer in rows)
        csv.writer(file).writerows([["question", *letters, "answer"], *records])
    return path


def encode_constant(texts):
    return [[1.0]] * len(texts)


def encode_pairs(texts):
    """Encode `texts` so that the correct choice ties with exactly one distractor."""
    return [[1.0, text.startswith(("c", "d"))] for text in texts]


def build_rows(answer_index):
    letters = ["b", "c", "d"]
    letters.insert(answer_index, "a")
    return [(f"q{index}", [f"{letter}{index}" for letter in letters], f"a{index}") for index in range(40)]


@pytest.mark.parametrize("answer_index", [0, 3])
@pytest.mark.parametrize(("model", "expected"), [("tfidf", 0.25), (encode_constant, 0.25), (encode_pairs, 0.5)])
def test_tie_gets_fractional_credit_in_score_and_interval(model, expected, answer_index):
    result = score_task(model, write_choice_file("quiz.csv", build_rows(answer_index)))
    expected_interval = stats.binomtest(round(40 * expected), 40).proportion_ci(method="wilson")
    assert (result.score, *result.interval) == pytest.approx((expected, *expected_interval)) and result.ties == 40
    assert all(
        row.prediction in row.tied and len(row.tied) == 1 / expected
        for row in read_prediction_table(result).itertuples()
    )


def test_paired_test_uses_shared_credit():
    results = run_quietly(
        {"all": encode_constant, "two": encode_pairs, "tfidf": "tfidf"}, write_choice_file("q.csv", build_rows(0))
    )
    [equal_task], [unequal_task] = (evalharness.compare(results, model, "all")[0].tasks for model in ("tfidf", "two"))
    assert (equal_task.difference, equal_task.p, equal_task.flips) == (0, 1, [])
    assert unequal_task.difference == pytest.approx(0.25) and unequal_task.significant and len(unequal_task.flips) == 40


def test_gate_stores_ties():
    run_config = {
        "models": ["tests.scoring.test_ties:encode_pairs"],
        "tasks": [write_choice_file("quiz.csv", build_rows(0))],
    }
    evalharness.update_baseline("baseline.json", run_config)
    [unchanged_check] = evalharness.check("baseline.json")
    [regressed_check] = evalharness.check("baseline.json", [encode_constant])
    assert json.loads(Path("baseline.json").read_text())["results"][0]["ties"]["39"] == [0, 1]
    assert unchanged_check.passed and not unchanged_check.flips and regressed_check.outcome == "fell"
    assert unchanged_check.change.interval == pytest.approx((0, 0), abs=1e-6)
    assert regressed_check.change.interval == pytest.approx((-0.25, -0.25), abs=1e-6)


def test_tied_text_answers_share_credit():
    columns = {"text": ["q"] * 20, "options": [["x", "y", "z", "w"]] * 20, "answers": [["x", "w"]] * 20}
    fields = {"kind": "choice", "labels": [], "choices": "options", "answers": "answers", "metrics": "exact_match"}
    task = write_task({"validation": columns}, protocols="similarity", **fields)
    assert score_task(encode_constant, task).score == 0.5


@pytest.mark.parametrize("protocol", ["similarity", pytest.param("probe", marks=pytest.mark.slow)])
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), limit=st.sampled_from([None, 25]))
def test_score_is_invariant_to_the_order_of_choices(protocol, seed, limit):
    rng, rows = random.Random(seed), []
    for index in range(40):
        choices = rng.sample(tiny_hub.NOUNS, 6)
        rows.append((f"{tiny_hub.generate_sentence(rng)} {index}", choices, rng.choice(choices)))
    shuffled_rows = [(question, rng.sample(choices, 6), answer) for question, choices, answer in rows]

    def compute_scores(choice_rows):
        task = write_choice_file("quiz.csv", choice_rows)
        return [
            result.score for result in run_quietly(["tfidf", encode_hashed_words], task, protocol=protocol, limit=limit)
        ]

    expected = compute_scores(rows)
    assert compute_scores(shuffled_rows) == pytest.approx(expected)
