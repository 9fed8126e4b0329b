"""Relevance judgements from a qrels file: BEIR's three columns or TREC's four, with or without a header."""

from pathlib import Path
from typing import Any

from evalharness.common.errors import InputError
from evalharness.tasks.column_names import find_column
from evalharness.tasks.labels import parse_number
from evalharness.tasks.sources.base import FileSource

QRELS_COLUMNS = ["query-id", "corpus-id", "score"]
_HEADER_ALIASES = (
    ("queryid", "qid", "query", "topic", "topicid"),
    ("corpusid", "docid", "documentid", "did", "pid", "docno", "passageid", "doc", "document"),
    ("score", "relevance", "rel", "label", "grade"),
)
_TREC_ITERATIONS = {"0", "Q0"}  # the values of TREC's unused second column


def parse_score(cell: str) -> int | None:
    """Return the integer value of a `cell` such as "2", "2.0" or "2e+00", or else None."""
    number = parse_number(cell.strip())
    return int(number) if number is not None and number.is_integer() else None


def read_qrels(path: Path) -> list[list[Any]]:
    """Return the columns of query ids, document ids and scores."""
    source = FileSource(path, column_names=QRELS_COLUMNS)
    if all(find_column(source.get_column_names("test"), name) for name in QRELS_COLUMNS):
        return [source.read_column("test", name) for name in QRELS_COLUMNS]
    columns = _read_columns_by_position(path)
    first_row = [column[0] for column in columns]
    matches = [{find_column(first_row, alias) for alias in aliases} - {None} for aliases in _HEADER_ALIASES]
    if all(len(names) == 1 for names in matches):
        return [column[1:] for names in matches for column in columns if column[0] in names]
    if len(columns) == 4 and {cell.strip() for cell in columns[1]} <= _TREC_ITERATIONS:
        del columns[1]
    if len(columns) != 3 or parse_score(columns[2][0]) is None:
        raise InputError(
            f"{path} must have the columns {', '.join(QRELS_COLUMNS)}, under that header or in that order, "
            f"with integers as scores; its first row is {str(first_row)[:100]}"
        )
    return columns


def _read_columns_by_position(path: Path) -> list[list[str]]:
    source = FileSource(path, column_names=["1"])
    columns = [source.read_column("test", name) for name in source.get_column_names("test")]
    columns = [column for column in columns if any(map(str.strip, column))]
    if len(columns) == 1 and len({len(line.split()) for line in columns[0]}) == 1:  # TREC separates with spaces
        return list(map(list, zip(*map(str.split, columns[0]), strict=True)))
    return columns
