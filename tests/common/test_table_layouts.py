"""Workbooks, JSON layouts, text columns, and tables used as corpora."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import evalharness
from evalharness import InputError
from evalharness.backends.lexical.corpus import Corpus
from tests.table_helpers import load_task, write_csv, write_json_lines

TEXTS = [f"a {['dull', 'fine'][index // 6]} film, number {index}" for index in range(12)]
SECOND_TEXTS = [f"some other words for row {index}" for index in range(12)]
LABELS = ["neg"] * 6 + ["pos"] * 6
FRAME = pd.DataFrame({"id": range(12), "text": TEXTS, "label": LABELS})
ROWS = [("text", "label"), *zip(TEXTS, LABELS, strict=True)]
OLD_ROWS = [("text", "label"), *zip(SECOND_TEXTS, LABELS, strict=True)]


def load_rows(path, **options):
    task, examples = load_task(path, **options)
    return list(zip(*examples.texts, [task.labels[label] for label in examples.labels], strict=True))


def write_workbook(sheets, hidden_sheets=(), merged_ranges=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden_sheets else "visible"
        for row in rows:
            sheet.append(row)
        for cell_range in merged_ranges:
            sheet.merge_cells(cell_range)
    workbook.save("data.xlsx")
    return "data.xlsx"


def test_visible_data_sheet_is_read():
    sheets = {"old": OLD_ROWS, "README": [("Column", "Meaning"), ("text", "The review"), ("label", "Its tone")]}
    assert load_rows(write_workbook(sheets | {"empty": [], "data": ROWS}, hidden_sheets=["old"])) == ROWS[1:]
    assert load_rows("data.xlsx", text="text", label="label") == ROWS[1:]
    assert load_rows("data.xlsx", sheet="old") == OLD_ROWS[1:]


def test_several_data_sheets_need_the_sheet_option(run_cli):
    arguments = ("run", "-m", "bow", "-t", write_workbook({"old": OLD_ROWS, "new": ROWS[:-1]}), "--json")
    assert "among 'old', 'new'; select one with --sheet" in run_cli(*arguments).error
    assert "Did you mean 'new'?" in run_cli(*arguments, "--sheet", "neww").error
    [result] = json.loads(run_cli(*arguments, "--sheet", "new").out)
    assert (result["task"], result["n"]) == ("data-new/label", 11)
    task = {"dataset": "data.xlsx", "sheet": "old", "texts": "text", "labels": ["neg", "pos"], "metrics": "accuracy"}
    Path("s.yaml").write_text(json.dumps({"tasks": {"t": task}}))
    assert load_rows("s.yaml") == OLD_ROWS[1:]


def test_sheet_option_needs_a_workbook():
    with pytest.raises(InputError, match="--sheet requires an xlsx workbook"):
        load_task(write_csv(None, ROWS), sheet="data")


def test_merged_cells_apply_to_every_row():
    assert load_rows(write_workbook({"s": [("Title",), *ROWS]}, merged_ranges=["A1:B1", "B3:B8", "B9:B14"])) == ROWS[1:]


RECORDS = FRAME.to_dict("records")
JSON_LAYOUTS = {orient: json.loads(FRAME.to_json(orient=orient)) for orient in ("split", "index", "columns", "table")}
JSON_LAYOUTS |= {
    "lists": FRAME.to_dict("list"),
    "wrapped": {"version": 1, "labels": ["neg", "pos"], "examples": RECORDS},
    "wrapped twice": {"data": {"items": RECORDS}},
    "rows": ROWS,
    "mixed key case": [{key.title(): value for key, value in RECORDS[0].items()}, *RECORDS[1:]],
}


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_json_layout_is_parsed(layout):
    Path("data.json").write_text(json.dumps(JSON_LAYOUTS[layout]))
    assert load_rows("data.json") == ROWS[1:]
    assert list(Corpus(Path("data.json"))) == TEXTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train": RECORDS, "test": RECORDS}, "'train', 'test'"),
        ({"text": TEXTS, "label": LABELS[1:]}, "differ in length"),
    ],
)
def test_ambiguous_json_is_rejected(content, message):
    Path("data.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        load_task("data.json")


@pytest.mark.parametrize("start", [2, "2", 2.0, None])
def test_squad_offset_type_is_coerced(start):
    question = {"id": "1", "question": "what", "answers": [{"text": "fine", "answer_start": start}]}
    Path("qa.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": "a fine film", "qas": [question]}]}]}))
    assert load_task("qa.json")[1].spans.tolist() == [[[1, 2, 6]]]


PAIR_ROWS = list(zip(TEXTS, SECOND_TEXTS, LABELS, strict=True))


def test_text_pair_column_is_second_input():
    assert load_rows(write_csv(("text", "text_pair", "label"), PAIR_ROWS)) == PAIR_ROWS


@pytest.mark.parametrize(
    ("first_column", "second_column"), [("question", "answer"), ("text", "summary"), ("headline", "body")]
)
def test_second_text_column_is_never_dropped_silently(first_column, second_column):
    with pytest.raises(InputError, match=f"add --text {first_column} --text {second_column} to use both"):
        load_task(write_csv((first_column, second_column, "label"), PAIR_ROWS))
    assert load_rows("data.csv", text=[first_column, second_column]) == PAIR_ROWS
    assert load_rows("data.csv", text=first_column) == ROWS[1:]


def test_metadata_columns_are_not_texts():
    metadata = {"created": [f"2024-03-{day + 10} 10:00:00" for day in range(12)], "site": "the film review site"}
    FRAME.assign(notes=SECOND_TEXTS, **metadata).to_csv("data.csv")
    assert load_rows("data.csv") == ROWS[1:]


def test_blank_text_column_is_rejected():
    FRAME.assign(text="").to_csv("data.csv")
    with pytest.raises(InputError, match="'text' is blank in every row"):
        load_task("data.csv")


@pytest.mark.parametrize(
    "arguments",
    [
        "run -m bow -t data.csv --label id --label label",
        "run -m bow -t data.csv --limit=5 --limit 9",
        "check --baseline b.json --significant --any-fall",
        "check --baseline b.json --tolerance 1 --tolerance 5",
        "encode bow data.csv --out v.npy --text id --text text",
    ],
)
def test_repeated_single_valued_option_is_rejected(run_cli, arguments):
    FRAME.to_csv("data.csv")
    error = run_cli(*arguments.split()).error
    assert "is passed 2 times" in error or "more than once" in error


WRITERS = {
    "c.csv": lambda name: FRAME.to_csv(name, index=False),
    "c.csv.gz": lambda name: FRAME.to_csv(name, sep=";"),
    "table.txt": lambda name: FRAME.to_csv(name, sep="\t", index=False),
    "c.jsonl": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "lines.json": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "array.jsonl": lambda name: FRAME.to_json(name, orient="records"),
    "c.parquet": FRAME.to_parquet,
    "c.xlsx": FRAME.to_excel,
    "quoted.csv": lambda name: FRAME.text.to_csv(name, index=False),
    "unquoted.csv": lambda name: Path(name).write_text("\n".join(["text", *TEXTS])),
    "lines.txt": lambda name: Path(name).write_text("\n".join(TEXTS)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_corpus_and_encode_read_the_text_column(run_cli, name):
    WRITERS[name](name)
    assert list(Corpus(Path(name))) == TEXTS
    assert run_cli("encode", "bow", name, "--out", "v.npy").status == 0
    np.testing.assert_array_equal(np.load("v.npy"), evalharness.load("bow").fit(TEXTS).encode(TEXTS).toarray())


@pytest.mark.parametrize("names", [("sentence1", "sentence2"), ("question", "answer"), ("text", "summary")])
def test_corpus_of_pairs_yields_both_texts_and_encode_needs_one(run_cli, names):
    header, expected = (*names, "label"), [text for row in PAIR_ROWS for text in row[:2]]
    assert list(Corpus(Path(write_csv(header, PAIR_ROWS)))) == expected
    assert list(Corpus(Path(write_json_lines(dict(zip(header, row, strict=True)) for row in PAIR_ROWS)))) == expected
    assert "select one with --text" in run_cli("encode", "bow", "data.csv", "--out", "v.npy").error
    assert run_cli("encode", "bow", "data.csv", "--out", "v.npy", "--text", names[1]).status == 0
    assert np.load("v.npy").sum() == sum(len(text.split()) for text in SECOND_TEXTS)


def test_document_collection_yields_its_text_field_only():
    records = [{"title": title, "text": text} for title, text in zip(SECOND_TEXTS, TEXTS, strict=True)]
    assert list(Corpus(Path(write_json_lines(records)))) == TEXTS


@pytest.mark.parametrize("header", [("what", "how"), None])
def test_corpus_table_without_a_text_name_is_rejected(header):
    with pytest.raises(InputError, match="cannot infer the text column"):
        list(Corpus(Path(write_csv(header, [(text, "question") for text in TEXTS]))))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["c.txt", "c.jsonl", "c.json"])
def test_lines_and_json_lines_are_streamed(name):
    Path(name).write_text((json.dumps({"text": "word " * 200}) + "\n") * 20_000)
    next(iter(Corpus(Path(name))))  # imports the encoding detector
    tracemalloc.start()
    text_count = sum(1 for _ in Corpus(Path(name)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text_count == 20_000 and peak_bytes < Path(name).stat().st_size / 3
