"""Detects the format of a vector file from its content, and reads it."""

import mmap
import re
import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from evalharness.backends.lexical.decoding import WordDecoder
from evalharness.backends.lexical.gensim_pickle import read_gensim_pickle
from evalharness.backends.lexical.word2vec_format import Block, read_word2vec_format
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError, format_error
from evalharness.common.gensim_process.client import GensimCallError, call_gensim
from evalharness.common.text_io import open_decompressed

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
_FASTTEXT_MAGIC = struct.pack("<i", 793712314)
_FASTTEXT_WITHOUT_MAGIC = re.compile(rb"(..\0\0){4}", re.DOTALL)  # early files start with small integers


class VectorFile(NamedTuple):
    blocks: Iterable[Block]
    subwords: dict[str, int] | None = None  # min_n, max_n and bucket
    ngrams: Array | None = None


@contextmanager
def read_vectors(path: Path, member: str | None, encoding: str | None) -> Iterator[VectorFile]:
    with open_decompressed(path, member) as file:
        header = file.read(16)
        file.seek(0)
        if _PICKLE_START.match(header):
            if encoding:
                raise InputError(f"{path} is a gensim pickle, which has decoded words; remove encoding={encoding}")
            yield _build_vector_file(**read_gensim_pickle(file, path))
        elif header.startswith(_FASTTEXT_MAGIC) or (_FASTTEXT_WITHOUT_MAGIC.match(header) and any(header)):
            yield _build_vector_file(**_read_fasttext(file, path, encoding))
        else:
            yield VectorFile(read_word2vec_format(file, path, encoding))


def _read_fasttext(file: BinaryIO, path: Path, encoding: str | None) -> dict[str, Any]:
    # gensim requires a path, and infers the compression from its suffix.
    with tempfile.TemporaryDirectory() as directory:
        with (model_path := Path(directory, "model.bin")).open("wb") as model_file:
            shutil.copyfileobj(file, model_file, 1 << 24)
        try:
            decoder = WordDecoder(path, encoding)
            decoder.decode_words(_read_fasttext_vocabulary(model_path))
            decoder.check_encoding()
            return call_gensim("read_fasttext_model", path=model_path, encoding=encoding or "utf-8")
        except (GensimCallError, EOFError, struct.error) as error:
            raise InputError(f"{path}: cannot read the file as a fastText model: {format_error(error)}") from None


def _read_fasttext_vocabulary(path: Path) -> Iterator[bytes]:
    """Yield the raw words. gensim accepts any invalid bytes in a word, and loops forever on a truncated file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        count_offset, position = (64, 92) if content[:4] == _FASTTEXT_MAGIC else (56, 76)
        for _ in range(struct.unpack_from("<i", content, count_offset)[0]):
            if (end := content.find(b"\0", position)) < 0:
                raise EOFError("the vocabulary is truncated")
            yield content[position:end]
            position = end + 10  # skip the word's count and type


def _build_vector_file(words: list[str], vectors: Array, **subword_fields: Any) -> VectorFile:
    return VectorFile([(words, vectors)], **subword_fields)
