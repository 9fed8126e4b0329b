"""Validation of a task's keys against its kind, and the keys that all kinds share."""

import json
from pathlib import Path

import pytest

from evalharness import InputError
from evalharness.kinds.registry import parse_task
from tests.table_helpers import load_task, write_csv, write_json_lines

TABLE_KEYS = {"dataset": "data.jsonl", "texts": "text", "metrics": "accuracy"}
ANSWER_KEYS = TABLE_KEYS | {"texts": ["text", "context"], "answers": "accepted"}
KEYS_BY_KIND = {
    "classification": TABLE_KEYS | {"labels": ["no", "yes"]},
    "graded": TABLE_KEYS,
    "choice": TABLE_KEYS | {"choices": "options"},
    "span": ANSWER_KEYS,
    "analogy": ANSWER_KEYS | {"protocols": "similarity"},
    "retrieval": {"dataset": "org/set"},
    "association": {"word_lists": {"targets": [["a", "A"], ["b"]], "attributes": [["c"], ["d"]]}},
}


def parse_keys(kind_name, **settings):
    return parse_task({"name": "suite/task", "kind": kind_name} | KEYS_BY_KIND[kind_name] | settings, "suite.yaml")


def load_examples(kind_name, **settings):
    Path("suite.yaml").write_text(
        json.dumps({"tasks": {"task": {"kind": kind_name} | KEYS_BY_KIND[kind_name] | settings}})
    )
    return load_task("suite.yaml")[1]


@pytest.mark.parametrize(
    ("kind_name", "settings", "message"),
    [
        ("graded", {"labels": ["a", "b"]}, "'labels' is for kind: classification, but the kind is graded"),
        ("graded", {"answers": "accepted"}, "'answers' is for kind: span or choice or analogy, but"),
        ("choice", {"unanswerable": True}, "'unanswerable' is for kind: span"),
        ("span", {"choices": "options"}, "'choices' is for kind: choice"),
        ("graded", {"lable": None}, "unknown setting 'lable'. Did you mean 'label'"),
        ("graded", {"kind": "clasification"}, "suite.yaml: unknown task kind .* Did you mean 'classification'"),
        ("classification", {"protocols": "similarity"}, "'similarity' is not a protocol .* probe, prompt, head"),
        ("graded", {"protocols": "similarity"}, "'similarity' is not a protocol"),
        ("retrieval", {"protocols": ["similarity", "probe"]}, "'probe' is not a protocol .* from: similarity$"),
        ("span", {"answers": ""}, "answers='' .* at least 1 character"),
        ("analogy", {"answers": ""}, "answers='' .* at least 1 character"),
        ("retrieval", {"texts": ["a", "b", "c"]}, "at most 2 items"),
        ("association", {"texts": "{a!r}"}, "between braces"),
        ("graded", {"dataset": None}, "'dataset' must name"),
        ("graded", {"pooled_texts": True}, "'pooled_texts' requires pairs"),
        ("graded", {"unit": "text", "unit_rows": 2}, "'unit_rows' replaces 'unit'"),
        ("graded", {"protocols": "prompt"}, "requires a 'prompt'"),
        ("graded", {"sizes": {"dev": 1}}, "'sizes' has the split 'dev'"),
        ("classification", {"submission": {"file": "a.tsv", "labels": ["a"]}}, "must have one item per class"),
    ],
)
def test_invalid_keys_are_rejected(kind_name, settings, message):
    with pytest.raises(InputError, match=message):
        parse_keys(kind_name, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"labels": [], "choices": None, "answers": "", "unanswerable": False},
        {"unanswerable": "no"},
        {"candidates": "vocabulary", "answer_starts": "offsets"},
    ],
)
def test_empty_default_and_ignorable_keys_of_another_kind_are_ignored(settings):
    assert parse_keys("graded", **settings) == parse_keys("graded")


def test_training_only_task_may_inherit_a_protocol_of_another_kind():
    assert parse_keys("classification", protocols="similarity", by_name_only=True).by_name_only


@pytest.mark.parametrize("value", [False, None])
def test_association_task_is_always_diagnostic(value):
    assert parse_keys("association", diagnostic=value).diagnostic


@pytest.mark.parametrize(
    ("kind_name", "labels", "expected_ids"),
    [
        ("classification", ["yes", "YES", "no"], ["yes", "yes", "no"]),
        ("graded", ["1", "1.0", "2"], [1, 1, 2]),
        ("choice", ["B", "b)", "A"], [1, 1, 0]),
        ("span", [1, 1, 2], ["1", "1", "2"]),
    ],
)
def test_label_column_is_parsed_before_use_as_unit_or_id(kind_name, labels, expected_ids):
    record = {"text": "text", "context": "a b", "accepted": ["a"], "options": ["x", "y"]}
    write_json_lines(record | {"label": label} for label in labels)
    examples = load_examples(kind_name, unit="label", id="label")
    assert (examples.ids.tolist(), examples.unit_count) == (expected_ids, 2)


def test_inferred_merges_duplicate_units_of_word_lists():
    assert [load_examples("association", inferred=value).unit_count for value in (False, True)] == [3, 2]


def test_inferred_merges_duplicate_units_of_gensim_files():
    settings = {
        "dataset": None,
        "gensim": {"layout": "word_pairs", "files": ["wordsim353.tsv"]},
        "texts": ["text1", "text2"],
    }
    assert [load_examples("graded", inferred=value, **settings).unit_count for value in (False, True)] == [353, 351]


def test_classes_that_differ_only_in_case_stay_distinct():
    Path("suite.yaml").write_text(
        "tasks: {task: {dataset: ./data.csv, texts: text, labels: [major, MAJOR, other], metrics: accuracy}}"
    )
    write_csv(["text", "label"], [("one", "major"), ("two", "MAJOR"), ("three", "Other")])
    assert load_task("suite.yaml")[1].labels.tolist() == [0, 1, 2]
    write_csv(["text", "label"], [("one", "major"), ("two", "Major")])
    with pytest.raises(InputError, match="the label 'Major' is not one of the task's"):
        load_task("suite.yaml")
