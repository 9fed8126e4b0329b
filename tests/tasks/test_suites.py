"""The built-in suites on synthetic rows, and user-defined suites."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics.pairwise import cosine_similarity

import evalharness
from tests.gensim_reference import get_data_path
from tests.helpers import (
    KeywordOracle,
    encode_hashed_words,
    parse_vectors,
    read_prediction_table,
    run_quietly,
    score_task,
    write_task,
    write_vectors,
)

ORACLE = KeywordOracle()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "task_count"), [("glue", 10), ("superglue", 10), ("squad", 2), ("xnli", 15), ("mmlu", 57)]
)
def test_oracle_scores_100_on_every_task(dataset_directory, suite, task_count):
    results = run_quietly(ORACLE, suite, data_dir=dataset_directory)
    assert len(results) == task_count
    for result in results:
        assert result.status == "scored" and result.partial, result.traceback
        assert result.metrics == pytest.approx(dict.fromkeys(result.metrics, 1), abs=1e-4), result.task


def test_inverted_oracle_scores_zero(dataset_directory):
    def encode_inverted(texts):  # incorrect choices get the question's vector
        return [[1, 0] if "?" in text or not any(ORACLE.encode([text])[0]) else [0, 1] for text in texts]

    assert score_task(encode_inverted, "mmlu/virology", data_dir=dataset_directory).score == 0


@pytest.mark.slow
def test_diagnostic_tasks_reuse_the_rte_head(dataset_directory):
    rte_result, *diagnostics = run_quietly(
        encode_hashed_words, ["superglue/rte", "superglue/axb", "superglue/axg"], data_dir=dataset_directory
    )
    for result in diagnostics:
        assert result.data.train_fingerprint == rte_result.data.train_fingerprint
        assert result.regularisation == rte_result.regularisation
        assert result.cost.texts_encoded == result.texts.total


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tfidf", "lsa", "vectors.txt"])
def test_lexical_models_score_on_every_task_kind(dataset_directory, model):
    write_vectors()
    tasks = ["superglue/copa", "superglue/record", "superglue/wic", "superglue/wsc", "squad", "mmlu/anatomy"]
    for result in run_quietly(model, tasks, data_dir=dataset_directory):
        assert result.score > 0.8, (result.task, result.traceback)


def test_span_tasks_are_not_applicable_without_token_vectors(dataset_directory):
    results = run_quietly(encode_hashed_words, ["squad/v1", "superglue/wic"], data_dir=dataset_directory)
    assert [(result.status, result.reason) for result in results] == [
        ("not_applicable", "it has no encode_tokens method")
    ] * 2


def test_ties_are_counted_and_flagged(dataset_directory):
    result = score_task(lambda texts: np.ones((len(texts), 2)), "mmlu/anatomy", data_dir=dataset_directory)
    assert result.ties == 20 and "ties" in result.flags and result.score == 0.25


@pytest.mark.slow
@pytest.mark.parametrize("task", ["superglue/copa", "superglue/wic", "squad/v1"])
def test_every_task_kind_can_be_cross_validated(dataset_directory, task):
    result = score_task(ORACLE, task, data_dir=dataset_directory, split="train")
    assert result.score == 1 and "cross-validated" in result.notes[0]


@pytest.mark.slow
def test_submission_files_match_the_server_formats(dataset_directory):
    results = run_quietly(ORACLE, ["glue", "glue/ax", "superglue"], data_dir=dataset_directory, split="test")
    assert len({result.submission.parent for result in results}) == 2
    files = {result.submission.name: result.submission.read_text().splitlines() for result in results}
    tsv_labels = {"CoLA": "0 1", "SST-2": "0 1", "MRPC": "0 1", "QQP": "0 1", "WNLI": "0 1"}
    tsv_labels |= dict.fromkeys(["MNLI-m", "MNLI-mm", "AX"], "entailment neutral")
    tsv_labels |= dict.fromkeys(["QNLI", "RTE"], "entailment not_entailment")
    for name, labels in tsv_labels.items():
        assert files.pop(f"{name}.tsv")[:3] == ["index\tprediction", *map("{}\t{}".format, (0, 2), labels.split())]
    scores = [float(line.split("\t")[1]) for line in files.pop("STS-B.tsv")[1:]]
    assert scores[:3] == pytest.approx([0, 1, 2], abs=0.05) and min(scores) >= 0

    rows = {name.removesuffix(".jsonl"): [json.loads(line) for line in lines] for name, lines in files.items()}
    passages = rows.pop("MultiRC")
    assert [[question["idx"] for question in passage["passage"]["questions"]] for passage in passages] == [
        [0, 1],
        [2, 3],
    ]
    answers = passages[0]["passage"]["questions"][1]["answers"]
    assert [answer["idx"] for answer in answers] == [2, 3, 4] and {answer["label"] for answer in answers} <= {0, 1}
    allowed_labels = {"BoolQ": {"false", "true"}, "WiC": {"false", "true"}, "WSC": {"False", "True"}, "COPA": {0, 1}}
    allowed_labels |= dict.fromkeys(["RTE", "AX-b", "AX-g"], frozenset({"entailment", "not_entailment"}))
    allowed_labels |= {"CB": {"entailment", "contradiction", "neutral"}, "ReCoRD": {"splendid", "The splendid"}}
    assert rows.keys() == allowed_labels.keys() and rows["BoolQ"][1] == {"idx": 2, "label": "true"}
    assert all(
        row.keys() == {"idx", "label"} and row["label"] in allowed_labels[name] for name in rows for row in rows[name]
    )


def test_limited_run_writes_no_submission_file(dataset_directory):
    assert run_quietly(ORACLE, "glue/sst2", data_dir=dataset_directory, split="test", limit=4)[0].submission is None


@pytest.mark.slow
def test_glue_tasks_use_the_official_metrics(dataset_directory):
    metrics_by_task = {
        result.task.removeprefix("glue/"): list(result.metrics)
        for result in run_quietly("bow", "glue", data_dir=dataset_directory)
    }
    special_metrics = {
        "cola": ["mcc"],
        "mrpc": ["accuracy", "f1"],
        "qqp": ["accuracy", "f1"],
        "stsb": ["pearson", "spearman"],
    }
    accuracy_tasks = ["sst2", "mnli_matched", "mnli_mismatched", "qnli", "rte", "wnli"]
    assert metrics_by_task == special_metrics | {task: ["accuracy"] for task in accuracy_tasks}


@pytest.mark.slow
def test_xnli_trains_one_head_on_english(dataset_directory):
    english_result, *other_results = run_quietly(encode_hashed_words, "xnli", data_dir=dataset_directory)
    assert {result.data.train_fingerprint for result in other_results} == {english_result.data.train_fingerprint}
    assert all(result.cost.texts_encoded == result.texts.total for result in other_results)
    assert (english_result.data.split, english_result.units) == ("test", 24)


def test_predictions_keep_the_row_order_and_ids(dataset_directory):
    predictions = read_prediction_table(score_task(ORACLE, "glue/rte", data_dir=dataset_directory))
    assert predictions.id.tolist() == list(range(0, 144, 2))
    assert predictions.label.tolist() == predictions.prediction.tolist() == [0, 1] * 36


@pytest.mark.parametrize("task", ["glue/sst2", "glue/stsb", "glue/mnli_matched"])
def test_unlabelled_split_has_predictions_and_no_score(dataset_directory, task):
    [result] = run_quietly(ORACLE, task, data_dir=dataset_directory, split="test")
    assert (result.status, result.score, result.metrics) == ("unlabelled", None, {})
    assert read_prediction_table(result).prediction.round().tolist()[:2] == [0, 1]


def test_slice_is_stratified_seeded_and_shared_between_models():
    rows = {"text": [f"{row} {row // 300}" for row in range(400)], "label": [0] * 300 + [1] * 100}
    task = write_task({"train": rows, "validation": rows})
    first_table, second_table = map(
        read_prediction_table, run_quietly([parse_vectors, "bow"], task, limit=40, train_limit=40)
    )
    assert (
        Counter(first_table.label) == {0: 30, 1: 10}
        and first_table.id.equals(second_table.id)
        and first_table.id.is_monotonic_increasing
    )
    assert set(first_table.id) < set(read_prediction_table(score_task(parse_vectors, task, limit=80)).id)
    assert not first_table.id.equals(read_prediction_table(score_task(parse_vectors, task, limit=40, seed=1)).id)


@settings(max_examples=10)
@given(limit=st.integers(1, 90), seed=st.integers(0, 2**31 - 1))
def test_slice_does_not_split_units(dataset_directory, limit, seed):
    predictions = read_prediction_table(
        score_task(ORACLE, "xnli/de", data_dir=dataset_directory, limit=limit, seed=seed)
    )
    assert set(Counter(predictions.id // 3).values()) == {3} and 0 <= len(predictions) - min(limit, 72) < 3


@pytest.mark.parametrize(
    ("options", "sizes", "is_partial"),
    [
        ({}, {}, False),
        ({"limit": 1000, "train_limit": 1000}, {}, False),
        ({"limit": 30}, {}, True),
        ({"train_limit": 30}, {}, True),
        ({}, {"validation": 61}, True),
        ({}, {"train": 61}, True),
    ],
)
def test_score_on_a_subset_of_the_official_data_is_partial(options, sizes, is_partial):
    rows = {"text": [f"{row} {row % 2}" for row in range(60)], "label": [0, 1] * 30}
    results = run_quietly(parse_vectors, write_task({"train": rows, "validation": rows}, sizes=sizes), **options)
    assert results[0].partial == results.to_pandas().partial[0] == is_partial
    assert ("†" in Path("results/leaderboard.md").read_text("utf-8")) == is_partial


def test_texts_equal_to_missing_markers_are_preserved():
    texts, encoded_texts = ["None", "NA", "n/a", "null", "", '"unclosed', "nan", " 007 "], set()

    def record_texts(batch):
        encoded_texts.update(batch)
        return encode_hashed_words(batch)

    rows = {"text": texts, "label": [0, 1] * 4}
    assert score_task(record_texts, write_task({"train": rows, "validation": rows})).n == 8 and encoded_texts == set(
        texts
    )


def test_unlabelled_rows_are_dropped_and_counted():
    rows = {"text": [f"{row % 2} {row}" for row in range(40)], "label": [0, 1] * 20}
    result = score_task(
        parse_vectors, write_task({"train": rows, "validation": rows | {"label": [-1, None, *rows["label"][2:]]}})
    )
    assert (result.n, result.score) == (38, 1)
    assert "2 row(s) with a blank or dropped label were excluded" in result.notes


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a", None], "label": [0, 1]}, "row 2: 'text' should be text"),
        ({"text": ["a", "b"], "label": [0, 2]}, "the label 2 is not one of the task's"),
        ({"text": ["a", "b"], "label": ["no", "maybe"]}, "the label 'maybe' is not one of the task's"),
        ({"text": ["a", "b"], "label": [-1, 1]}, "here it may be a class"),
        ({"texts": ["a", "b"], "label": [0, 1]}, "Did you mean 'texts'"),
    ],
)
def test_invalid_rows_are_rejected(columns, message):
    with pytest.raises(evalharness.InputError, match=message):
        run_quietly("bow", write_task({"train": columns, "validation": columns}))


@pytest.mark.slow
def test_starter_suite_reads_every_gensim_row():
    lee_result, *other_results = results = run_quietly(encode_hashed_words, "starter")
    assert [result.n for result in results] == [1225, 200, 353, 999] and not any(
        result.partial for result in other_results
    )
    documents = Path(get_data_path("lee.cor")).read_text("latin1").splitlines()
    upper_indices = np.triu_indices(50, 1)
    cosines = cosine_similarity(encode_hashed_words(documents))[upper_indices]
    assert lee_result.score == pytest.approx(
        stats.pearsonr(np.loadtxt(get_data_path("similarities0-1.txt"))[upper_indices], cosines)[0]
    )


@pytest.mark.slow
def test_aliased_split_is_cross_validated_and_overlap_is_flagged():
    rows = {"text": [f"word{row}" for row in range(60)], "label": [row * row % 7 % 2 for row in range(60)]}
    result = score_task("tfidf", write_task({"train": rows}, "one", split_names={"validation": "train"}))
    assert result.score < 0.8 and "cross-validated" in result.notes[0] and "overlap" not in result.flags
    assert "overlap" in score_task("tfidf", write_task({"train": rows, "validation": rows})).flags


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"texts": ["text", "label"]}, "label leakage"),
        ({"prompt": {"question": "{text} {label}", "answers": ["a", "b"]}}, "label leakage"),
        ({"prompt": {"question": "{{text}}", "answers": ["a", "b"]}}, "must name a column"),
        ({"prompt": {"question": "{text} {", "answers": ["a", "b"]}}, "for a brace"),
        ({"prompt": {"question": "{text}", "answers": [" yes", " no"]}}, "in the order of 'labels'"),
        ({"prompt": {"question": "{text}", "answers": ["a", "a"]}}, "must all differ"),
        ({"prompt": {"question": "{text}", "answers": ["a", "b"], "answer": " {letter}"}}, "lettered_choices"),
        ({"label_map": {"7": "no"}}, "unknown label in the label map"),
    ],
)
def test_inconsistent_suite_is_rejected(run_cli, fields, message):
    rows = {"text": ["a", "b"], "label": [0, 1]}
    assert message in run_cli("run", "-m", "bow", "-t", write_task({"train": rows, "validation": rows}, **fields)).error
