"""Tasks inferred from a user's files and Hub datasets."""

import csv
import json
import random
from pathlib import Path

import pandas as pd
import pytest

import evalharness
from evalharness import OwnData
from evalharness.runner.task_loader import TaskLoader
from evalharness.runner.task_registry import select_tasks
from tests.helpers import KeywordOracle, encode_hashed_words, read_prediction_table, run_quietly, score_task
from tests.tasks.csv_helpers import ROWS, format_csv, load_rows


def test_run_cross_validates_a_file_and_logs_its_format(run_cli):
    Path("reviews.csv").write_bytes(format_csv(ROWS[:40]).encode("cp1252"))
    cli_result = run_cli("run", "-m", "tfidf", "-t", "reviews.csv", "--json")
    [result] = json.loads(cli_result.out)
    assert (result["task"], result["n"], result["partial"]) == ("reviews/label", 40, False)
    assert list(result["metrics"]) == ["accuracy", "macro_f1"]
    assert result["score"] > 0.9 and "Read reviews.csv (cp1252): 40 rows" in cli_result.err


def test_duplicate_texts_share_a_fold_and_a_unit():
    rng = random.Random(0)
    Path("copies.csv").write_text(format_csv([(f"word{row}", rng.choice("xy")) for row in range(100)] * 5))
    result = score_task("tfidf", "copies.csv")
    assert result.score < 0.6 and (result.n, result.units) == (500, 100)


def test_column_training_label_map_and_encoding_options_are_applied(run_cli):
    def write_reviews(name, row_count):
        rows = [
            (row, 1 + row % 5, f"отзыв {row_count}-{row} {['плохо', 'хорошо'][row % 5 > 2]}")
            for row in range(row_count)
        ]
        Path(name).write_bytes(format_csv(rows, None).encode("cp1251"))

    write_reviews("train.csv", 100)
    write_reviews("heldout.csv", 50)
    options = "--text 3 --label 2 --train train.csv --label-map 1:bad/2:bad/3:/4:good/5:good --encoding cp1251 --json"
    [result] = json.loads(run_cli("run", "-m", "bow", "-t", "heldout.csv", *options.split()).out)
    assert (result["n"], result["score"]) == (40, 1)
    assert (result["data"]["train_rows"], result["data"]["labels"]) == (80, ["bad", "good"])
    assert pd.read_parquet(result["predictions"]).text[0] == "отзыв 50-0 плохо"


def test_minus_one_is_a_class_in_a_file():
    rows = [(text, ["-1", "0.0", "1", "1.0"][index % 4]) for index, (text, _) in enumerate(ROWS)]
    assert [label for _, label in load_rows(format_csv(rows))] == ["-1", "0", "1", "1"] * 11


@pytest.mark.slow
def test_hub_dataset_is_inferred(dataset_directory):
    inferred_result, builtin_result = run_quietly(
        encode_hashed_words, ["nyu-mll/glue:rte", "glue/rte"], data_dir=dataset_directory
    )
    assert (inferred_result.task, inferred_result.data.split, inferred_result.data.train_rows) == (
        "glue-rte/label",
        "validation",
        120,
    )
    assert inferred_result.data.labels == builtin_result.data.labels
    assert read_prediction_table(inferred_result).label.equals(read_prediction_table(builtin_result).label)
    assert score_task(KeywordOracle(), "rajpurkar/squad", data_dir=dataset_directory).suite.name == "own-squad"


@pytest.mark.slow
def test_run_config_resolves_suite_and_data_paths(run_cli):
    Path("study").mkdir()
    Path("study/r.csv").write_text(format_csv(ROWS, ("Body", "Verdict")), "utf-8")
    Path("study/suite.yaml").write_text(
        "tasks:\n  t: {dataset: r.csv, texts: body, label: verdict, labels: [good, bad], metrics: f1}"
    )
    Path("study/run.yaml").write_text(
        "models: [bow, lsa]\ntasks:\n- suite.yaml\n- {path: r.csv, text: body, label: verdict}\n"
        "seed: 3\nlimit: 30\nout: out"
    )
    results = json.loads(run_cli("run", "--config", "study/run.yaml", "--limit", "40", "--json").out)
    assert [(result["task"], result["provenance"]["seed"], result["n"]) for result in results] == [
        ("suite/t", 3, 40),
        ("r/verdict", 3, 40),
    ] * 2
    assert Path("study/out/leaderboard.md").exists() and results[0]["data"]["labels"] == ["good", "bad"]
    assert (
        run_cli("check", "--baseline", "b.json", "--update", "--config", "study/run.yaml").status == 0
        and evalharness.check("b.json").passed
    )
    Path("study/run.yaml").write_text("models: bow\nlimt: 3")
    assert "Did you mean 'limit'?" in run_cli("run", "--config", "study/run.yaml").error


@pytest.mark.real
def test_original_benchmark_files_load_every_row(reference_directory):
    def assert_rows_equal(path, texts, **columns):
        loader = TaskLoader(None, 0)  # some samples have too few rows to score
        [(_, task)] = select_tasks([OwnData(path, **columns)], loader)
        examples = loader.load_scored(task, task.split, None)
        choices = [()] * len(examples) if examples.choices is None else examples.choices
        rows = [[*row_texts, *row_choices] for *row_texts, row_choices in zip(*examples.texts, choices, strict=True)]
        assert rows == texts and examples.is_labelled, path

    text_columns = {"CoLA": [3], "SST-2": [0], "MRPC": [3, 4], "QQP": [3, 4], "STS-B": [7, 8], "MNLI": [8, 9]}
    files = sorted(reference_directory.glob("raw/glue/*/*.tsv"))
    for path in files:
        is_headerless = path.parent.name == "CoLA"
        rows = [line.split("\t") for line in path.read_text("utf-8").rstrip("\n").split("\n")[not is_headerless :]]
        texts = [[row[index] for index in text_columns.get(path.parent.name, [1, 2])] for row in rows]
        sibling = next(other for other in reversed(files) if other.parent == path.parent and other != path)
        assert_rows_equal(path, texts, train=sibling, **({"text": "4", "label": "2"} if is_headerless else {}))
    for path in reference_directory.glob("raw/mmlu/*/*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            assert_rows_equal(path, [row[:5] for row in csv.reader(file)], text="1", choices=list("2345"), label="6")
    assert (
        len(files) == 19 and score_task("lsa", reference_directory / "raw/squad/dev-v1.1-first-article.json").n == 810
    )


@pytest.mark.slow
def test_scored_rows_are_never_trained_on(run_cli):
    rng = random.Random(0)
    rows = [(f"word{row}", rng.choice("xy")) for row in range(200)]
    for name, file_rows in (
        ("all", rows),
        ("heldout", rows[100:]),
        ("copy", rows[100:]),
        ("other", [(text, label * 2) for text, label in rows]),
    ):
        Path(f"{name}.csv").write_text(format_csv(file_rows))
    result = score_task("tfidf", OwnData("heldout.csv", train="all.csv"), limit=60)
    assert (
        result.score < 0.6 and result.data.train_rows == 100 and "100 training row(s) were excluded" in result.notes[0]
    )
    cross_validated_result = score_task("tfidf", OwnData("heldout.csv", train="./heldout.csv"), limit=60)
    assert (
        cross_validated_result.score < 0.6
        and "cross-validated" in cross_validated_result.notes[0]
        and result.predictions.exists()
    )
    for name, message in (
        ("copy", "every training row is also scored"),
        ("other", "(xx, yy) differ from the scored labels (x, y)"),
    ):
        assert message in run_cli("run", "-m", "bow", "-t", "heldout.csv", "--train", f"{name}.csv").error
    score_task("bow", "heldout.csv", limit=60)
    score_task("lsa", OwnData("heldout.csv", train="all.csv"), limit=60)
    assert "trained on different rows" in run_cli("compare", "results", "bow", "lsa").out


def test_files_with_the_same_name_have_separate_results():
    for directory, rows in (("en", ROWS[:30]), ("de", ROWS[10:])):
        Path(directory).mkdir()
        load_rows(format_csv(rows), f"{directory}/mail.csv")
    assert sorted(result.n for result in evalharness.read_results("results")) == [30, 34]


def test_codes_are_classes_and_label_map_keys_may_contain_slashes():
    rows = [(text, ["1.1", "1.10", "2.1", "N/A"][index % 4]) for index, (text, _) in enumerate(ROWS)]
    assert load_rows(format_csv(rows, ("text", "category")), label_map="N/A:/2.1:2.1") == [
        row for row in rows if row[1] != "N/A"
    ]
