"""Queries, documents and judgements in BEIR's or mteb's layout, from a directory or from the Hub."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from evalharness.common.arrays import find_distinct, to_object_array
from evalharness.common.errors import InputError
from evalharness.tasks.column_names import find_column
from evalharness.tasks.examples import Examples
from evalharness.tasks.sources.base import ColumnSource, FileSource
from evalharness.tasks.sources.hub import HubSource
from evalharness.tasks.sources.qrels import QRELS_COLUMNS, parse_score, read_qrels

# To ignore one of these configs would score a different task from the one that mteb defines.
_UNSUPPORTED_CONFIGS = {"top_ranked": "reranking", "instruction": "retrieval with instructions"}


def find_qrels_files(directory: Path) -> dict[str, Path]:
    """Return the qrels file of each split, or an empty dict if `directory` is not in the BEIR layout."""
    return {file.stem: file for file in sorted(directory.glob("qrels/*.tsv"))}


def read_collection(location: str | Path, split: str, open_config: Callable[[str | None], ColumnSource]) -> Examples:
    """Read `split`. `open_config` opens the config "corpus" or "queries", or the judgements if passed None."""
    if qrels_files := find_qrels_files(Path(location)):
        if split not in qrels_files:
            raise InputError(
                f"{location} has no qrels/{split}.tsv; with --split, choose from: {', '.join(qrels_files)}"
            )
        judgements = read_qrels(qrels_files[split])
        corpus, queries = (FileSource(Path(location, f"{name}.jsonl")) for name in ("corpus", "queries"))
        return _build_examples(location, split, judgements, corpus, queries)
    qrels_source = open_config(None)
    assert isinstance(qrels_source, HubSource)
    config_name, config_names = qrels_source.index.config_name, qrels_source.index.config_names
    prefix = config_name.removesuffix("qrels") if config_name.endswith("-qrels") else ""  # a subset, such as "en-"
    for name, task_kind in _UNSUPPORTED_CONFIGS.items():
        if prefix + name in config_names:
            raise InputError(f"{location} has the config '{prefix}{name}', for {task_kind}, which is not supported")
    judgements = [qrels_source.read_column(split, name) for name in QRELS_COLUMNS]
    queries_config = "query" if "query" in config_names else f"{prefix}queries"
    return _build_examples(location, split, judgements, open_config(f"{prefix}corpus"), open_config(queries_config))


def _build_examples(
    location: str | Path, split: str, judgements: list[list[Any]], corpus: ColumnSource, queries: ColumnSource
) -> Examples:
    documents, query_texts = _read_texts_by_id(location, corpus, split), _read_texts_by_id(location, queries, split)
    grades: dict[str, dict[str, int]] = defaultdict(dict)
    for query_id, document_id, cell in zip(
        *([str(cell).strip() for cell in column] for column in judgements), strict=True
    ):
        if (grade := parse_score(cell)) is None:
            raise InputError(
                f"{location}: the score of query {query_id} and document {document_id} should be an integer"
            )
        if grades[query_id].setdefault(document_id, grade) != grade:
            raise InputError(f"{location}: query {query_id} and document {document_id} have two different scores")
    absent_queries = [query_id for query_id in grades if query_id not in query_texts]
    if absent_queries and len(absent_queries) == len(grades):
        raise InputError(f"{location}: query {absent_queries[0]} is judged, but no judged query is among the queries")
    grades = {query_id: query_grades for query_id, query_grades in grades.items() if query_id in query_texts}
    if not any(document_id in documents for query_grades in grades.values() for document_id in query_grades):
        raise InputError(f"{location}: no judged document is in the corpus")
    texts, document_ids = [query_texts[query_id] for query_id in grades], sorted(documents)
    answers = [[{"id": document_id, "grade": grade} for document_id, grade in row.items()] for row in grades.values()]
    return Examples(
        np.array(list(grades)),
        [texts],
        np.zeros(len(texts), np.int64),
        find_distinct(texts)[1][:, None],
        len(texts),
        answers=to_object_array(answers),
        background=[documents[document_id] for document_id in document_ids],
        background_ids=document_ids,
        dropped_count=len(absent_queries),
    )


def _select_split(source: ColumnSource, scored_split: str) -> str:
    """Return `scored_split` if `source` has that split, and otherwise its only split."""
    if scored_split in source.splits:
        return scored_split
    if len(source.splits) > 1:
        location, splits = source.describe_location(scored_split), ", ".join(source.splits)
        raise InputError(f"{location} has no split '{scored_split}', and several others: {splits}")
    return next(iter(source.splits))


def _read_texts_by_id(location: str | Path, source: ColumnSource, scored_split: str) -> dict[str, str]:
    split = _select_split(source, scored_split)
    ids, texts = (source.read_column(split, name) for name in ("_id", "text"))
    has_titles = find_column(source.get_column_names(split), "title")
    titles = source.read_column(split, "title") if has_titles else [""] * len(ids)
    texts_by_id: dict[str, str] = {}
    for text_id, title, text in zip(ids, titles, texts, strict=True):
        if text_id is None or not isinstance(text, str):
            raise InputError(f"{location}: the query or document with the id {text_id!r} requires '_id' and 'text'")
        if texts_by_id.setdefault(str(text_id).strip(), full_text := f"{title or ''} {text}".strip()) != full_text:
            raise InputError(f"{location}: two different texts have the id {text_id}")
    return texts_by_id
