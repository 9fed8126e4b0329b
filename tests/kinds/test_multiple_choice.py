"""Layouts and answer formats of multiple-choice files."""

import json
from pathlib import Path

import pandas as pd
import pytest

from evalharness import InputError
from tests import tiny_hub
from tests.helpers import KeywordOracle, read_prediction_table, score_task
from tests.table_helpers import load_task, write_csv, write_json_lines
from tests.tasks.csv_helpers import ROWS, format_csv

COLOURS = ["red", "green", "blue", "pink"]
HEADER = ("question", *"ABCD", "answer")


def write_choice_file(answers, file_name="quiz.csv", header=HEADER):
    rows = [
        (f"Which is {COLOURS[index % 4]}? {file_name}{index}", *COLOURS, answer) for index, answer in enumerate(answers)
    ]
    return write_csv(header, rows, file_name)


def load_indices(path, **options):
    return load_task(path, **options)[1].labels.tolist()


@pytest.mark.parametrize(
    "answers", ["1234", "0123", "abcd", ["(A)", "B.", "c)", " D "], ["1.0", "2.0", "3.0", "4.0"], COLOURS]
)
def test_answer_format_is_inferred(answers):
    assert score_task("tfidf", write_choice_file(list(answers) * 3)).score == 1


def test_ambiguous_numbers_need_an_answer_format(run_cli):
    arguments = ("run", "-m", "tfidf", "-t", write_choice_file("123"), "--json")
    assert "add --answer-format zero-based or one-based" in run_cli(*arguments).error
    assert json.loads(run_cli(*arguments, "--answer-format", "one-based").out)[0]["score"] == 1
    assert load_indices("quiz.csv", answer_format="zero-based") == [1, 2, 3]


@pytest.mark.parametrize(("train_answers", "expected"), [("0123", [1, 2, 3]), ("1234", [0, 1, 2])])
def test_training_file_disambiguates_the_answer_format(train_answers, expected):
    assert load_indices(write_choice_file("123"), train=write_choice_file(train_answers, "train.csv")) == expected


def test_yaml_task_takes_an_answer_format():
    task = {"dataset": write_choice_file("123"), "kind": "choice", "texts": "question", "choices": list("ABCD")}
    task |= {"label": "answer", "metrics": "accuracy"}
    Path("s.yaml").write_text(json.dumps({"tasks": {"t": task}}))
    with pytest.raises(InputError, match="answer_format"):
        load_task("s.yaml")
    Path("s.yaml").write_text(json.dumps({"tasks": {"t": task | {"answer_format": "one-based"}}}))
    assert load_indices("s.yaml") == [0, 1, 2]


@pytest.mark.parametrize(("answers", "row"), [("01234", 5), ("ABE", 3), (["red", "green", "grey"], 3)])
def test_answer_that_identifies_no_choice_is_rejected(answers, row):
    with pytest.raises(InputError, match=f"row {row}: the answer '{answers[-1]}'"):
        load_task(write_choice_file(answers))


def test_missing_answers_are_dropped_unless_they_are_a_choice():
    assert load_indices(write_choice_file(["A", "N/A", "", "C"])) == [0, 2]
    rows = [("q", "All", "None", "x", "y", answer) for answer in ("None", "x")]
    assert load_indices(write_csv(HEADER, rows)) == [1, 2]


def test_exact_choice_text_takes_precedence_over_a_case_insensitive_match():
    rows = [("q", "Polish", "polish", "x²", "x2", answer) for answer in ("polish", "Polish", "x2", "x²")]
    assert load_indices(write_csv(HEADER, rows)) == [1, 0, 3, 2]


def test_letters_follow_the_column_names():
    assert load_indices(write_choice_file("ABCD"), choices=list("DCBA")) == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "column_names", [[f"Option {letter}" for letter in "ABCD"], [f"choice{number}" for number in "1234"]]
)
def test_prefixed_choice_columns(column_names):
    path = write_choice_file(column_names, header=("question", *column_names, "correct_answer"))
    assert load_indices(path) == [0, 1, 2, 3]


def test_trailing_blank_cells_are_not_choices():
    _, examples = load_task(write_csv(HEADER, [("q1", "yes", "no", "", "", "2"), ("q2", *COLOURS, "1")]))
    assert (examples.choices.tolist(), examples.labels.tolist()) == ([["yes", "no"], COLOURS], [1, 0])


def build_hub_record(question, keys, answer):
    return {"question": question, "choices": {"text": COLOURS, "label": keys}, "answerKey": answer}


def build_original_record(question, keys, answer):
    choices = [{"text": text, "label": key} for text, key in zip(COLOURS, keys, strict=True)]
    return {"question": {"stem": question, "choices": choices}, "answerKey": answer}


@pytest.mark.parametrize("build_record", [build_hub_record, build_original_record])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_arc_layout(build_record, suffix):
    records = [
        build_record(f"Which is {colour}?", list(keys), keys[index])
        for keys in ("ABCD", "1234", "DCBA")
        for index, colour in enumerate(COLOURS)
    ]
    write_json_lines(records)
    pd.DataFrame(records).to_parquet("data.parquet")
    assert score_task("tfidf", f"data.{suffix}").score == 1


def test_options_keyed_by_letter():
    options = dict(zip("ABCD", COLOURS, strict=True))
    assert load_indices(
        write_json_lines({"question": "q", "options": options, "answer": answer} for answer in "DB")
    ) == [3, 1]


@pytest.mark.parametrize(
    "format_answer",
    [lambda row: "ABCD"[row["answer"]], lambda row: row["answer"], lambda row: row["choices"][row["answer"]]],
)
def test_multiple_choice_format_is_inferred(format_answer):
    rows = tiny_hub.generate_mmlu("any", 24, 0)
    Path("quiz.csv").write_text(
        format_csv(
            [(row["question"], *row["choices"], format_answer(row)) for row in rows], ("Question", *"ABCD", "Answer")
        )
    )
    result = score_task(KeywordOracle(), "quiz.csv")
    assert (result.protocol, result.score) == ("similarity", 1)
    assert read_prediction_table(result).label.tolist() == list(rows["answer"])


def test_choice_question_includes_its_context():
    rows = [(text, "Which?", "this", "that", "AB"[index % 2]) for index, (text, _) in enumerate(ROWS)]
    Path("quiz.csv").write_text(format_csv(rows, ("context", "question", "A", "B", "answer")), "utf-8")
    assert read_prediction_table(score_task("bow", "quiz.csv")).text[0] == f"{ROWS[0][0]}\nWhich?"
