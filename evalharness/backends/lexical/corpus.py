"""Streams the texts of a corpus file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import batched
from pathlib import Path
from typing import TextIO

from evalharness.common.errors import InputError
from evalharness.common.tables.text_tables import detect_layout, read_table_texts, stream_record_texts
from evalharness.common.text_io import log_encoding, open_text

_MAX_LINE_LENGTH = 50_000  # characters; a longer line, as in text8, is split at a space into several texts
_log_encoding_once = cache(log_encoding)  # a corpus is read many times


@dataclass(frozen=True)
class Corpus(Iterable[str]):
    """The non-blank lines of a text file, or the text columns of a table, joined in groups of `lines_per_text`."""

    path: Path
    lines_per_text: int = 1

    def __iter__(self) -> Iterator[str]:
        if not self.path.is_file():
            raise InputError(f"{self.path}: a corpus must be a regular file, because it may be read more than once")
        lines = filter(None, map(str.strip, self._read_texts()))
        return lines if self.lines_per_text == 1 else map(" ".join, batched(lines, self.lines_per_text))

    def _read_texts(self) -> Iterator[str]:
        if (layout := detect_layout(self.path)) == "table":
            yield from read_table_texts(self.path)
            return
        with open_text(self.path) as file:
            _log_encoding_once(self.path, file.encoding)
            yield from stream_record_texts(file, self.path) if layout == "records" else _read_bounded_lines(file)


def _read_bounded_lines(file: TextIO) -> Iterator[str]:
    remainder = ""
    while line := remainder + file.readline(_MAX_LINE_LENGTH):
        text, space, remainder = line.rpartition(" ")
        if line.endswith("\n") or len(line) < _MAX_LINE_LENGTH or not space:
            text, remainder = line, ""
        yield text
