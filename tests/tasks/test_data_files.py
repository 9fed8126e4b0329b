"""File formats and CSV dialects, and the rejection of malformed files."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalharness
from tests.helpers import read_prediction_table, run_quietly, score_task
from tests.tasks.csv_helpers import PAIRS, ROWS, format_csv, load_rows

CLEAN_CSV = format_csv(ROWS)
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": format_csv(ROWS, delimiter=";"),
    "tabs with quoting": format_csv(ROWS, delimiter="\t"),
    "tabs without quoting": "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "pipes": format_csv(ROWS, delimiter="|"),
    "all quoted": format_csv(ROWS, quoting=csv.QUOTE_ALL),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "utf-16": format_csv(ROWS, delimiter="\t").encode("utf-16"),
    "crlf": format_csv(ROWS, lineterminator="\r\n"),
    "cr": format_csv(ROWS, lineterminator="\r"),
    "empty rows": "\n" + CLEAN_CSV.replace("good\n", "good\n\n,\n"),
    "title": "Film reviews, March\n\n" + CLEAN_CSV,
    "padded title": "Reviews;\n;\n" + format_csv(ROWS, delimiter=";"),
    "excel separator line": "sep=;\n" + format_csv(ROWS, delimiter=";"),
    "header case": format_csv(ROWS, header=("TEXT", " Label ")),
    "spaces after commas": "text, label\n"
    + format_csv(ROWS, header=None).replace(",bad", ", bad").replace(",good", ", good"),
    "label spaces and case": format_csv(
        [(text, f" {label.upper()} " if row % 3 else label) for row, (text, label) in enumerate(ROWS)]
    ),
    "full stops": format_csv([(text, label + "." * (row > 3)) for row, (text, label) in enumerate(ROWS)]),
    "trailing commas": "text,label\n" + format_csv([(*row, "") for row in ROWS], header=None),
    "index column": pd.DataFrame(ROWS, columns=["review", "sentiment"]).to_csv(),
    "repeated header": format_csv(ROWS[:9]) + format_csv(ROWS[9:]),
    "unlabelled row": CLEAN_CSV + "not yet rated,\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_to_the_same_rows(variant):
    assert load_rows(CSV_VARIANTS[variant]) == ROWS


@pytest.mark.parametrize("spelling", ["de\u0301c\u0327u", "\uff44éçu", "DÉÇU."])
def test_label_matching_is_unicode_form_invariant(spelling):
    rows = [(text, "déçu" if label == "bad" else ".") for text, label in ROWS]
    last_index = max(row for row, (_, label) in enumerate(rows) if label == "déçu")
    assert load_rows(format_csv([*rows[:last_index], (rows[last_index][0], spelling), *rows[last_index + 1 :]])) == rows


@pytest.mark.parametrize(
    ("name", "write_frame"),
    [
        ("r.xlsx", lambda frame, name: frame.to_excel(name, index=False, startrow=2, startcol=1)),
        ("r.parquet", pd.DataFrame.to_parquet),
        ("r.jsonl", lambda frame, name: frame.to_json(name, orient="records", lines=True)),
        ("r.json", lambda frame, name: frame.to_json(name, orient="records", indent=2)),
        ("r.json", pd.DataFrame.to_json),
        ("r.CSV.gz", pd.DataFrame.to_csv),
    ],
)
def test_file_formats_parse_to_the_same_rows(name, write_frame):
    write_frame(pd.DataFrame(ROWS, columns=["text", "label"]), name)
    assert load_rows(None, name) == ROWS


@pytest.mark.slow
@given(
    texts=st.lists(
        st.text('ab ,;\t"\n|', min_size=1, max_size=8).filter(str.strip), min_size=24, max_size=24, unique=True
    ),
    delimiter=st.sampled_from(",;"),
)
def test_csv_writer_output_round_trips(texts, delimiter):
    rows = [(text, "xy"[index % 2]) for index, text in enumerate(texts)]
    assert load_rows(format_csv(rows, delimiter=delimiter)) == rows


def test_unbalanced_quote_in_tsv_does_not_merge_rows():
    rows = [('"Well', "bad"), ("fine", "good"), ('it ends."', "bad"), ('"Quoted"', "good"), *ROWS[:20]]
    assert load_rows("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows), "r.tsv") == rows


@pytest.mark.parametrize("decimal", ".,")
def test_regression_labels_accept_either_decimal_separator(decimal):
    rows = [(*texts, str(score).replace(".", decimal)) for *texts, score in PAIRS]
    assert load_rows(format_csv(rows, ("Sentence 1", "Sentence 2", "Score"), delimiter=";")) == [
        (" | ".join(texts), score) for *texts, score in PAIRS
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (format_csv(ROWS, ("what", "how")), "", "among 'what', 'how'. Name the columns with --text"),
        (format_csv(ROWS, None), "", "pass their positions"),
        (
            format_csv([(*row, "x") for row in ROWS], ("text", "label", "comment")),
            "",
            "which column contains the texts",
        ),
        (CLEAN_CSV, "--text txet", "Did you mean 'text'?"),
        (CLEAN_CSV, "--text label", "both a text and the label"),
        (format_csv(ROWS, ("what", "how")), "--text 1 --label 2", "if that row is a header"),
        (CLEAN_CSV + "well, fine,good\n", "", "line 46: the row has 3 cell(s)"),
        (CLEAN_CSV + "cut short\n", "", "line 46: the row has 1 cell(s)"),
        (CLEAN_CSV + '"never closed,good\nmore,bad\n', "", "line 46: a quote is not closed"),
        (format_csv([(text, "good") for text, _ in ROWS]), "", "1 different value(s)"),
        (
            format_csv(
                [(*texts, f"{score}" if score else "high") for *texts, score in PAIRS], ("text1", "text2", "score")
            ),
            "",
            "row 1: the label should be a number",
        ),
        (format_csv([(*row, row[0]) for row in ROWS], ("text", "label", "text")), "", "2 columns are named 'text'"),
        (CLEAN_CSV + '"stray,good\nmore,bad\nend",bad\n', "", "line 46: a quoted cell spans 2 more line(s)"),
        (
            format_csv([(*row, 3) for row in ROWS], ("tweet", "airline_sentiment", "score")),
            "",
            "which column contains the labels",
        ),
        (
            format_csv([(text, index % 21) for index, (text, _) in enumerate(ROWS)], ("text", "target")),
            "",
            "--kind classes or",
        ),
        (
            format_csv(
                [(text, 1, 0, index % 2) for index, (text, _) in enumerate(ROWS)], ("question", "a", "b", "answer")
            ),
            "",
            "a zero-based index or a choice's text; add --answer-format",
        ),
        (
            format_csv([*PAIRS, ("Total", "", 54.4)], ("text1", "text2", "score")),
            "",
            "line 32 appears to be a row of totals",
        ),
        (CLEAN_CSV, "--label-map god:fine", "Did you mean 'good'?"),
        (CLEAN_CSV, "--encoding ascii", "cannot read"),
        (CLEAN_CSV, "--train absent.csv", "absent.csv: no such file"),
        (CLEAN_CSV, "--split validation", "has no split 'validation'"),
        ("", "", "empty"),
    ],
)
def test_ambiguous_or_malformed_file_is_rejected(run_cli, content, options, message):
    Path("reviews.csv").write_text(content, "utf-8")
    assert message in run_cli("run", "-m", "bow", "-t", "reviews.csv", *options.split()).error


def test_lone_surrogate_in_json_is_replaced():
    texts = ["cut \ud83d", "whole \U0001f600", "a backslash \\ud83d", "plain"] * 3
    rows = ({"text": f"{text} {index}", "label": index % 2} for index, text in enumerate(texts))
    Path("tweets.jsonl").write_text("\n".join(map(json.dumps, rows)))
    texts = read_prediction_table(score_task("bow", "tweets.jsonl")).text.tolist()
    assert texts[:3] == ["cut \ufffd 0", "whole \U0001f600 1", "a backslash \\ud83d 2"]


def write_csv_task(train, validation, labels):
    Path("data").mkdir()
    Path("data/train.csv").write_text(train)
    Path("data/validation.csv").write_text(validation)
    Path("suite.yaml").write_text(
        f"tasks:\n  task: {{dataset: ./data, texts: text, labels: {labels}, metrics: accuracy, as_published: true}}"
    )
    return "suite.yaml"


@pytest.mark.parametrize(
    ("labels", "first_label", "second_label", "suffix"),
    [
        ("[NA, high]", "NA", "high", ""),
        ("[low, high]", "low", "high", ","),
        ("[false, true]", "false", "true", ""),
        ("[0, 1]", 0, 1, ""),
    ],
)
def test_csv_cells_are_preserved(labels, first_label, second_label, suffix):
    rows = (
        "text,label,other\n"
        + f"N/A,{first_label},{second_label}{suffix}\nnull,{second_label},{second_label}{suffix}\n" * 10
    )
    rows += f"blank,,{first_label}{suffix}\n" + "".join(
        f"null {row},{second_label},{first_label}{suffix}\nN/A {row},{first_label},{first_label}{suffix}\n"
        for row in range(9)
    )
    result = score_task("bow", write_csv_task(rows, rows, labels))
    assert (result.n, result.score) == (38, 1) and read_prediction_table(result).label.tolist()[:2] == [0, 1]


def test_csv_row_with_an_unquoted_comma_is_rejected():
    rows = "text,label\nwell,no,yes\nfine,yes\n"
    with pytest.raises(evalharness.InputError, match="header"):
        run_quietly("bow", write_csv_task(rows, rows, "[no, yes]"))
