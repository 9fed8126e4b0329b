"""word2vec's binary format, and the text format that word2vec, GloVe and fastText share.

gensim's reader is not used: it broadcasts a single number to an entire row, drops the rows that exceed
the header's count, and parses each number in Python.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalharness.backends.lexical.decoding import WordDecoder, transcode_utf16_or_utf32
from evalharness.common.arrays import Array, is_finite
from evalharness.common.errors import InputError
from evalharness.common.parallel import map_in_threads

type Block = tuple[list[str], Array]
type _RawBlock = tuple[list[bytes], Array]

_BLOCK_BYTES = 1 << 22
_MAX_LINE_BYTES = 1 << 20
_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)\s*")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_NUMBER_IN_WORD = re.compile(rb"\d+|[1-9]\d*\.\d")  # "route 66" or "web 2.0", but not "-0.4182"
# A single CR ends a line only after a number or whitespace, as some vocabularies have CRs inside words.
_CR_LINE_END = re.compile(rb"\r(?<![^\d. \t\r]\r)(?=[^\n])")


def read_word2vec_format(file: BinaryIO, path: Path, encoding: str | None) -> Iterator[Block]:
    """Yield the words of `file` and their vectors, in blocks."""
    read_bytes, word_encoding = transcode_utf16_or_utf32(file, path, encoding)
    sample = read_bytes(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    text = _CR_LINE_END.sub(b"\n", sample)  # preserves every offset
    content = text.lstrip(b" \t\r\n")
    first_line, _, remainder = content.partition(b"\n")
    if header := _HEADER.fullmatch(first_line):
        header_count, dim, start = int(header[1]), int(header[2]), len(text) - len(remainder)
    else:
        header_count, dim, start = None, _count_trailing_numbers(first_line), len(text) - len(content)
    line_number = text[:start].count(b"\n") + 1
    if not 0 < dim < _MAX_LINE_BYTES:
        raise InputError(
            f"{path} is not a vectors file: line {line_number} should be a word and its numbers, "
            f"separated by spaces and with decimal points, but is {_format_bytes(first_line[:40])!r}"
        )
    chunks = chain([sample[start:] + read_bytes(4 * dim)], iter(partial(read_bytes, _BLOCK_BYTES + 4 * dim), b""))
    if header_count is not None and _is_binary(remainder, dim):
        raw_blocks = _read_binary_blocks(chunks, path, header_count, dim)
    else:
        raw_blocks = _read_text_blocks(chunks, path, header_count, dim, line_number)
    decoder = WordDecoder(path, word_encoding)
    yield from ((decoder.decode_words(raw_words), vectors) for raw_words, vectors in raw_blocks)
    decoder.check_encoding()


def _count_trailing_numbers(line: bytes) -> int:
    return len(list(takewhile(_NUMBER.fullmatch, reversed(line.split()[1:]))))


def _is_binary(content: bytes, dim: int) -> bool:
    first_line = content.lstrip().partition(b"\n")[0]
    # A text file whose first row is malformed must still raise an error for that row.
    has_binary_bytes = bool(_CONTROL_BYTE.search(content[:4096])) or not first_line.partition(b" ")[2].isascii()
    return has_binary_bytes and _count_trailing_numbers(first_line) < dim


def _format_bytes(content: bytes) -> str:
    return content.decode(errors="backslashreplace")


def _read_binary_blocks(chunks: Iterator[bytes], path: Path, header_count: int, dim: int) -> Iterator[_RawBlock]:
    buffer, row_count = b"", 0
    for chunk in chunks:
        buffer, position, words, raw_vectors = buffer + chunk, 0, [], []
        while 0 <= (space_index := buffer.find(b" ", position)) < len(buffer) - 4 * dim:
            words.append(buffer[position:space_index].lstrip(b"\n"))
            position = space_index + 1 + 4 * dim
            raw_vectors.append(buffer[space_index + 1 : position])
        if not words and len(buffer) > _BLOCK_BYTES + 4 * dim:
            break
        buffer, row_count = buffer[position:], row_count + len(words)
        yield words, np.frombuffer(b"".join(raw_vectors), "<f4").reshape(-1, dim)
    if row_count != header_count or buffer.strip():
        actual_count = f"{row_count:,} and an incomplete vector" if buffer.strip() else f"{row_count:,}"
        raise InputError(f"{path}, line 1: the header declares {header_count:,} vectors, but there are {actual_count}")


def _split_lines(chunks: Iterator[bytes], line_number: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yield blocks of complete lines, each with the number of its first line."""
    buffer = b""
    for chunk in chunks:
        text = buffer + chunk
        *lines, buffer = (_CR_LINE_END.sub(b"\n", text) if b"\r" in text else text).split(b"\n")
        if lines:
            yield line_number, lines
        line_number += len(lines)
    if buffer:
        yield line_number, [buffer]


def _read_text_blocks(
    chunks: Iterator[bytes], path: Path, header_count: int | None, dim: int, first_line_number: int
) -> Iterator[_RawBlock]:
    row_count, has_extra_column = 0, True
    parse_block = partial(_parse_block, path, dim, header_count is not None)
    blocks = _split_lines(chunks, first_line_number)
    for words, vectors in map_in_threads(parse_block, blocks, min(os.cpu_count() or 1, 4)):
        row_count += len(words)
        has_extra_column = has_extra_column and all(map(_count_trailing_numbers, words))
        yield words, vectors
    location = f"{path}, line {first_line_number - 1}"
    if header_count not in (None, row_count):
        raise InputError(f"{location}: the header declares {header_count:,} vectors, but there are {row_count:,}")
    if has_extra_column and row_count > 1:
        raise InputError(f"{location}: the header declares {dim} dimensions, but every row has more")


def _parse_block(path: Path, dim: int, has_header: bool, block: tuple[int, list[bytes]]) -> _RawBlock:
    """Parse `block` with Arrow, or line by line if a row has an irregular format."""
    first_line_number, lines = block
    words, _, numbers = zip(*(line.rstrip().partition(b" ") for line in lines), strict=True)
    fields = pc.split_pattern(pa.array(numbers, pa.binary()), " ")
    if set(fields.value_lengths().to_pylist()) == {dim}:
        with suppress(pa.ArrowInvalid):
            vectors = fields.flatten().cast(pa.float32()).to_numpy().reshape(-1, dim)
            if is_finite(vectors):
                return list(words), vectors
    rows = [
        _parse_line(line, dim, has_header, f"{path}, line {line_number}")
        for line_number, line in enumerate(lines, first_line_number)
        if line.strip()
    ]
    return [word for word, _ in rows], np.array([vector for _, vector in rows], np.float32).reshape(-1, dim)


def _parse_line(line: bytes, dim: int, has_header: bool, location: str) -> tuple[bytes, Array]:
    fields = line.split()
    if len(fields) == dim and line[:1].isspace() and _NUMBER.fullmatch(fields[0]):
        fields.insert(0, line[:1])  # the word is itself a space
    word, numbers = fields[:-dim], fields[-dim:]
    # A word may contain spaces. A number in `word` could be an extra component, unless a header confirms `dim`.
    numeric_fields = list(filter(_NUMBER.fullmatch, word[1:]))
    can_be_word = bool(word) and all(map(_NUMBER_IN_WORD.fullmatch, numeric_fields))
    if can_be_word and (has_header or not numeric_fields):
        with suppress(ValueError), np.errstate(over="ignore"):
            if is_finite(vector := np.array([float(number) for number in numbers], np.float32)):
                return b" ".join(word), vector
        excerpt = _format_bytes(b" ".join(numbers)[:60])
        raise InputError(f"{location}: expected {dim} finite numbers, but found {excerpt!r}")
    hint = f"; if the word is {_format_bytes(b' '.join(word))[:60]!r}, add the header 'ROW_COUNT {dim}'" * can_be_word
    raise InputError(f"{location}: expected a word and {dim} numbers, but found {len(fields) - 1} after the word{hint}")


def write_word2vec_format(file: BinaryIO, words: list[str], vectors: Array, is_binary: bool) -> None:
    file.write(b"%d %d\n" % vectors.shape)
    for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
        file.write(b"%b %b\n" % (word.encode(), vector.tobytes() if is_binary else " ".join(map(str, vector)).encode()))
