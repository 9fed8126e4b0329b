"""A plug-in's kind, evaluator and metric: the data that they receive, and the errors for invalid outputs."""

import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from evalharness import OwnData
from evalharness.kinds.registry import KINDS
from evalharness.scoring.metric import PLUGIN_METRICS
from tests import tiny_hub
from tests.helpers import encode_hashed_words, install_plugin_module, read_prediction_table, run_quietly, score_task
from tests.table_helpers import write_csv

ROW_COUNT = 30
SOURCE = """
import numpy as np
from evalharness.plugins import Evaluator, Metric, Predictions, TaskKind, TaskSpec

jobs = []

def prepare_size(targets, predictions, units):
    sizes = np.array([len(prediction) for prediction in predictions])
    return lambda weights: weights @ sizes / weights.sum()

size = Metric(prepare_size)

class TagSpec(TaskSpec):
    metrics: list[str] = ["size"]
    protocols: list[str] = ["lookup"]

class LookupEvaluator(Evaluator):
    cross_validates = True

    def predict(self, job, engine):
        jobs.append(job)
        values = [text.split() for text in job.evaluation.texts[0]]
        return Predictions(values)

class Tags(TaskKind):
    spec_type = TagSpec

    def build_examples(self, spec, table):
        tags = [text.split() for text in table.read_texts(spec.label)]
        return table.build_examples([1] * len(tags), answers=tags)

    def get_evaluators(self, spec):
        return {"lookup": LookupEvaluator()}
"""
TEXTS = [f"text{index}" + " word" * (index % 3) for index in range(ROW_COUNT)]
LABELS = [f"tag{index}" for index in range(ROW_COUNT)]
DATA = OwnData("tags.csv", kind="tags")


@pytest.fixture(autouse=True)
def install_plugin(monkeypatch):
    write_csv(["text", "label"], list(zip(TEXTS, LABELS, strict=True)), "tags.csv")
    entry_points = "[evalharness.kinds]\ntags = tag_plugin:Tags\n[evalharness.metrics]\nsize = tag_plugin:size\n"
    install_plugin_module(monkeypatch, "tag_plugin", SOURCE, entry_points)
    for registry in (KINDS, PLUGIN_METRICS):
        monkeypatch.setattr(registry, "_objects", {})
        vars(registry).pop("plugins", None)
    yield
    for registry in (KINDS, PLUGIN_METRICS):
        vars(registry).pop("plugins", None)
    sys.modules.pop("tag_plugin", None)


def edit_plugin(old_text, new_text):
    source = (path := Path("tag_plugin.py")).read_text()
    assert old_text in source
    path.write_text(source.replace(old_text, new_text))


def assert_labels_are_withheld(examples):
    assert set(examples.labels) == {-1} and not any(examples.answers)


@pytest.mark.parametrize("declaration", ["cross_validates = True", "get_training_input = lambda *arguments: 'labels'"])
def test_evaluator_trains_on_the_train_split_by_default(declaration):
    edit_plugin("cross_validates = True", declaration)
    splits = {"train": {"text": ["a", "b"], "label": ["x", "y"]}, "validation": {"text": TEXTS, "label": LABELS}}
    tiny_hub.write_dataset(Path("data"), {"default": splits})
    task = {"kind": "tags", "dataset": "./data", "texts": "text", "metrics": "size", "protocols": "lookup"}
    Path("suite.yaml").write_text(yaml.safe_dump({"tasks": {"task": task}}))
    result = score_task(encode_hashed_words, "suite.yaml")
    [job] = sys.modules["tag_plugin"].jobs
    assert sorted(job.training.targets) == [["x"], ["y"]] and job.pool is None and not result.notes
    assert_labels_are_withheld(job.evaluation)


def test_evaluator_is_called_per_fold_without_the_scored_labels():
    edit_plugin("Predictions(values)", "Predictions(values, np.zeros((len(values), len(jobs))), notes=['a note'])")
    result = score_task(encode_hashed_words, DATA)
    jobs = sys.modules["tag_plugin"].jobs
    assert len(jobs) == 10
    for job in jobs:
        assert sorted(job.training.texts[0] + job.evaluation.texts[0]) == sorted(TEXTS) and job.pool is None
        assert_labels_are_withheld(job.evaluation)
    assert list(map(" ".join, read_prediction_table(result)["prediction"])) == TEXTS
    assert result.notes == ["cross-validated, as there is no separate training split", "a note"]


def test_evaluator_that_fits_on_texts_gets_no_labels():
    edit_plugin("cross_validates = True", "get_training_input = lambda *arguments: 'texts'")
    score_task(encode_hashed_words, DATA)
    assert_labels_are_withheld(sys.modules["tag_plugin"].jobs[0].pool)


@pytest.mark.parametrize(
    ("values", "expected_score"),
    [
        ("list(map(set, values))", np.mean([len(set(text.split())) for text in TEXTS])),
        ("tuple(map(np.array, values))", 2),
        ("np.array([['a', 'b', 'c']] * len(values))", 3),
    ],
)
def test_collections_are_converted(values, expected_score):
    edit_plugin("Predictions(values)", f"Predictions({values}, [[0.5]] * len(values))")
    assert score_task(encode_hashed_words, DATA).score == pytest.approx(expected_score)


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("spec_type = TagSpec", "", "spec_type=None should be a subclass of TaskSpec"),
        ("def predict", "def compute", "'predict'"),
        ("LookupEvaluator()", "LookupEvaluator", "for 'lookup'; expected an Evaluator instance"),
        ('["size"]', "[]", "must not be empty"),
        ("spec.label", "'lable'", "unknown column 'lable'"),
        ("[1] * len(tags)", "[1] * (len(tags) - 1)", "'labels' has 29 items for 30 rows"),
        ("[1] * len(tags)", "tags", "pass other targets as 'answers'"),
        ("[1] * len(tags)", "[np.nan] * len(tags)", "'labels' has NaN in the row with id 0"),
        ("answers=tags", "answers=tags + tags", "'answers' has 60 items for 30 rows"),
        ("answers=tags", "has_label=[True]", "'has_label' has 1 items for 30 rows"),
        ("answers=tags)", "answers=tags).__replace__(answers=tags[1:])", "'answers' has 29 items for 30 rows"),
        ("return table.build", "table.build", "NoneType"),
    ],
)
def test_invalid_kind_reports_one_error(run_cli, old_text, new_text, message):
    edit_plugin(old_text, new_text)
    error = run_cli("run", "-m", "tfidf", "-t", "tags.csv", "--kind", "tags").error
    assert "task kind 'tags' (tag_plugin:Tags)" in error and message in error


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("values", "expected a Predictions, but got a list"),
        ("Predictions(values[1:])", "'values' has 29 items for 30 rows"),
        ("Predictions(values, [0.5])", "'scores' has 1 items for 30 rows"),
        ("Predictions(values, np.zeros((1, 2)))", "'scores' has 1 items for 30 rows"),
        ("Predictions([*values[:-1], 'text'])", "'text' in the row with id 29; expected a list"),
        ("Predictions([*values[:-1], [1]])", "1 in the row with id 29; expected a string"),
        ("Predictions([None, *values[1:]])", "None in the row with id 0"),
        ("Predictions(np.where(np.arange(30) == 7, np.nan, 1))", "NaN in the row with id 7"),
    ],
)
def test_invalid_predictions_fail_the_task(output, message):
    edit_plugin("cross_validates = True", "")
    edit_plugin("Predictions(values)", output)
    [result] = run_quietly(encode_hashed_words, DATA)
    assert result.status == "failed" and "tag_plugin.LookupEvaluator" in result.reason and message in result.reason


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("weights @ sizes / weights.sum()", "sizes.mean()", "the metric 'size' ignores 'weights'"),
        ("weights @ sizes / weights.sum()", "(weights * sizes).mean()", "divide by weights.sum()"),
        ("lambda weights: weights @ sizes / weights.sum()", "3.0", "'size': TypeError: 'prepare' returned 3.0"),
    ],
)
def test_invalid_metric_fails_the_task(old_text, new_text, message):
    edit_plugin(old_text, new_text)
    [result] = run_quietly(encode_hashed_words, DATA)
    assert result.status == "failed" and message in result.reason


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_score"),
    [
        ("len(prediction)", "2", 2),
        ("weights @ sizes / weights.sum()", "min(sizes[weights > 0])", 1),
    ],
)
def test_correct_metric_may_have_constant_resamples(old_text, new_text, expected_score):
    edit_plugin(old_text, new_text)
    assert tuple(score_task(encode_hashed_words, DATA).interval) == (expected_score, expected_score)


@pytest.mark.parametrize("declaration", ["label: str | None = None", "kind_columns = property(lambda self: [])"])
def test_kind_without_a_label_column_runs_on_a_file(run_cli, declaration):
    edit_plugin("class TagSpec(TaskSpec):", f"class TagSpec(TaskSpec):\n    {declaration}")
    edit_plugin("spec.label", "spec.texts[0]")
    write_csv(["text"], [[text] for text in TEXTS], "tags.csv")
    result = score_task(encode_hashed_words, DATA)
    assert (result.task, result.score) == ("tags/tags", 2)
    assert "remove --label" in run_cli("run", "-m", "tfidf", "-t", "tags.csv", "--kind=tags", "--label=text").error


def test_list_names_plugin_kinds_and_metrics(run_cli):
    assert run_cli("list", "tasks").out.endswith("Plug-in task kinds: tags\nPlug-in metrics: size\n")
