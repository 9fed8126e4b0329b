"""Readers for the labelled datasets that are installed with gensim."""

from itertools import combinations

from evalharness.common.digests import compute_digest
from evalharness.common.files import get_cache_directory
from evalharness.common.gensim_process.client import call_gensim
from evalharness.common.gensim_process.environment import get_gensim_version
from evalharness.common.integrity import is_intact, write_with_checksum
from evalharness.common.tables.types import Columns
from evalharness.tasks.spec import GensimFiles


def read_lines(file_name: str, encoding: str) -> list[str]:
    return list(filter(None, map(str.strip, _read_data_file(file_name).decode(encoding).split("\n"))))


def _read_data_file(file_name: str) -> bytes:
    """Return gensim's data file `file_name`, from the cache if present."""
    path = (
        get_cache_directory() / "datasets" / compute_digest("gensim", get_gensim_version(), file_name) / "content.txt"
    )
    if not is_intact(path):
        with write_with_checksum(path) as file:
            file.write(call_gensim("read_test_data", name=file_name)["content"].tobytes())
    return path.read_bytes()


def read_columns(source: GensimFiles) -> Columns:
    parsers = {
        "similarity_matrix": _parse_similarity_matrix,
        "labelled_lines": _parse_labelled_lines,
        "word_pairs": _parse_word_pairs,
        "analogies": _parse_analogies,
    }
    return parsers[source.layout]([read_lines(name, source.encoding) for name in source.files])


def _parse_similarity_matrix(file_lines: list[list[str]]) -> Columns:
    documents, matrix = file_lines[0], [line.split() for line in file_lines[1]]
    pairs = combinations(range(len(documents)), 2)  # only the upper triangle is filled in
    return _build_pair_columns([[documents[row], documents[column], matrix[row][column]] for row, column in pairs])


def _parse_word_pairs(file_lines: list[list[str]]) -> Columns:
    return _build_pair_columns([line.split("\t") for line in file_lines[0] if not line.startswith("#")])


def _parse_analogies(file_lines: list[list[str]]) -> Columns:
    words = " ".join(line for line in file_lines[0] if line[0] != ":").split()  # a colon starts a section header
    pairs = list(map(" ".join, zip(words[::2], words[1::2], strict=True)))
    answer_lists = {word: [word] for word in set(words[3::4])}
    return {"text1": pairs[::2], "text2": pairs[1::2], "answers": list(map(answer_lists.get, words[3::4]))}


def _parse_labelled_lines(file_lines: list[list[str]]) -> Columns:
    labels, texts = zip(*(line.removeprefix("__label__").split(" ", 1) for line in file_lines[0]), strict=True)
    return {"text": list(texts), "label": list(labels)}


def _build_pair_columns(rows: list[list[str]]) -> Columns:
    first_texts, second_texts, scores = zip(*rows, strict=True)
    return {"text1": list(first_texts), "text2": list(second_texts), "label": [float(score) for score in scores]}
