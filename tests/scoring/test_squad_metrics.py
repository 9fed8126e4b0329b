"""The metrics of SQuAD, ReCoRD, MultiRC and AX-g, against values derived from their definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from evalharness.common.arrays import to_object_array
from evalharness.scoring.metric import Scorer
from evalharness.scoring.metrics import BINARY_METRICS
from evalharness.scoring.squad_metrics import ABSTENTION_METRICS, ANSWER_METRICS


def compute_metrics(metrics, targets, predictions, unit_ids=None):
    unit_ids = np.arange(len(targets)) if unit_ids is None else unit_ids
    return Scorer({}, metrics).compute_metrics(targets, predictions, np.array(unit_ids)[:, None])


@pytest.mark.parametrize(
    ("reference_answers", "prediction", "exact_match", "f1"),
    [
        (["The Eiffel Tower"], "eiffel  tower!", 1, 1),
        (["Paris", "in Paris, France"], "Paris France", 0, 0.8),
        (["theatre"], "atre", 0, 0),
        (["1,000"], "1000", 1, 1),
        (["New York New York"], "New York", 0, 2 / 3),
        (["north-east"], "north east", 0, 0),
        (["“Paris”"], "Paris", 0, 0),  # only ASCII punctuation is removed
        (["Paris"], "", 0, 0),
    ],
)
@pytest.mark.parametrize("metrics", [ANSWER_METRICS, ABSTENTION_METRICS])
def test_normalized_answer_is_scored_against_the_best_reference(
    metrics, reference_answers, prediction, exact_match, f1
):
    values = compute_metrics(metrics, to_object_array([reference_answers]), to_object_array([prediction]))
    assert (values["exact_match"], values["f1"]) == pytest.approx((exact_match, f1))
    assert "no_answer_exact_match" not in values


def test_squad_v2_breakdowns_separate_unanswerable_questions():
    reference_answers = to_object_array([[], [], [], ["red car"], ["red car"], [".", "red"]])
    predictions = to_object_array(["", "the", "red", "red", "red car", ""])
    assert compute_metrics(ABSTENTION_METRICS, reference_answers, predictions) == pytest.approx(
        {
            "exact_match": 3 / 6,
            "f1": (3 + 2 / 3) / 6,
            "has_answer_exact_match": 1 / 3,
            "has_answer_f1": (1 + 2 / 3) / 3,
            "no_answer_exact_match": 2 / 3,
        }
    )


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 5)), min_size=1, max_size=30))
def test_exact_match_and_gender_parity_are_computed_per_unit(rows):
    table = pd.DataFrame(rows, columns=["label", "prediction", "unit"])
    values = compute_metrics(BINARY_METRICS, table.label.to_numpy(), table.prediction.to_numpy(), table.unit)
    assert values["exact_match"] == pytest.approx((table.label == table.prediction).groupby(table.unit).all().mean())
    assert values["gender_parity"] == pytest.approx((table.groupby("unit").prediction.nunique() == 1).mean())
    assert values["f1a"] == pytest.approx(f1_score(table.label, table.prediction, zero_division=0))
