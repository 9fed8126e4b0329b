"""Matching the labels of datasets and heads to a task's classes."""

from pathlib import Path

import datasets
import pandas as pd
import pytest

import evalharness
from evalharness.tasks.class_matching import match_model_labels
from tests.helpers import parse_vectors, read_prediction_table, run_quietly, score_task, write_task


def test_declared_classes_are_matched_by_name():
    def build_split(class_names):
        columns = {"text": [f"{row % 2} {row}" for row in range(40)], "label": ["no", "yes"] * 20}
        features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=class_names)}
        return datasets.Dataset.from_dict(columns, datasets.Features(features))

    result = score_task(
        parse_vectors, write_task({"train": build_split(["yes", "no"]), "validation": build_split(["yes", "no"])})
    )
    assert read_prediction_table(result).label.tolist() == [0, 1] * 20 and result.score == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_booleans_match_by_name_and_strings_are_preserved(suffix):
    Path("data").mkdir()
    frame = pd.DataFrame(
        {"id": [f"{row:03}" for row in range(30)], "text": ["007", "08"] * 15, "label": [True, False] * 15}
    )
    for split in ("train", "validation"):
        getattr(frame, f"to_{suffix}")(f"data/{split}.{suffix}", index=False)
    suite = "tasks: {t: {dataset: ./data, id: id, texts: text, labels: %s, metrics: accuracy, as_published: true}}"
    Path("s.yaml").write_text(suite % "[yes, no]")
    first_row = read_prediction_table(score_task("bow", "s.yaml")).loc[0]
    assert first_row[["id", "text", "label"]].tolist() == ["000", "007", 0]
    Path("s.yaml").write_text(suite % "[spam, ham]")
    with pytest.raises(evalharness.InputError, match="'True' is not one of"):
        run_quietly("bow", "s.yaml")


@pytest.mark.parametrize(
    ("labels", "class_names", "expected"),
    [
        (["NOT ENTAILMENT", "Entailment"], ["entailment", "not_entailment"], [1, 0]),
        (["Positive.", "de\u0301c\u0327u"], ["déçu", "positive"], [1, 0]),
        (["1.0", "0.0"], ["0", "1"], [1, 0]),
        (["01", "1", "2"], ["1", "2"], [None, 0, 1]),
        (["1.10", "1.1"], ["1.1", "1.10"], [1, 0]),
        (["re-sign", "resign", "RESIGN"], ["resign", "re-sign"], [1, 0, None]),
        (["C++", "-1", "LABEL_0"], ["C", "1", "0"], [None, None, None]),
    ],
)
def test_head_labels_match_by_name_without_merging_classes(labels, class_names, expected):
    assert match_model_labels(labels, class_names) == expected
