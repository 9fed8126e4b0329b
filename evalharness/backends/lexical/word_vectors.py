"""word2vec, GloVe and fastText: a text's vector is the mean of its known words' vectors."""

import os
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from evalharness.backends.base import Backend, RuntimeOptions
from evalharness.backends.capabilities import Batches, EmbeddingBatch, TextRole, TokenVectors
from evalharness.backends.lexical.decoding import normalize_encoding
from evalharness.backends.lexical.embedding_table import EmbeddingTable, compute_content_digest
from evalharness.backends.lexical.tokenization import build_offsets, find_word_spans, is_single_token, is_word
from evalharness.common import progress
from evalharness.common.arrays import Array, Vectors
from evalharness.common.errors import InputError, format_error
from evalharness.common.files import require_path
from evalharness.common.gensim_process.client import GensimCallError, call_gensim
from evalharness.common.schema import Schema

_GENSIM_DATA_PREFIX = "gensim-data:"
_TEXT_BATCH_SIZE = 100_000
_TOKEN_BATCH_SIZE = 1024  # texts; each batch sends one subword request


class WordVectorSettings(Schema):
    member: str | None = None  # the file to read from a zip archive
    encoding: Annotated[str, AfterValidator(normalize_encoding)] | None = None


class WordVectorBackend(Backend):
    settings_type: type[Schema] = WordVectorSettings
    needs_source = True
    uses_role = is_cacheable = False
    description = "The mean of word vectors"
    libraries: tuple[str, ...] = ("gensim", "regex")

    def __init__(self, source: str, settings: dict[str, Any], runtime: RuntimeOptions) -> None:
        super().__init__(source, settings, runtime)
        self._location = source if source.startswith(_GENSIM_DATA_PREFIX) else require_path(source).absolute()

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return Path(source).is_file()

    @cached_property
    def _path(self) -> Path:
        return self._location if isinstance(self._location, Path) else _download_vectors(self._location)

    def get_revision(self) -> str:
        return self._revision

    @cached_property
    def _revision(self) -> str:
        return compute_content_digest(self._path)

    def get_settings(self) -> dict[str, Any]:
        # Settings are hashed into result paths, which an unset `encoding` must not change.
        return {"member": self.settings.member} | self.settings.model_dump(exclude_none=True)

    @cached_property
    def _table(self) -> EmbeddingTable:
        return EmbeddingTable.load_file(self._path, self._revision, self.settings.member, self.settings.encoding)

    @property
    def keyed_vectors(self) -> Any:
        """The vectors as gensim's `KeyedVectors`, or `FastTextKeyedVectors`, over the mapped arrays."""
        return self._table.keyed_vectors

    def get_vocabulary(self, max_words: int) -> tuple[list[str], Array]:
        return self._table.words[:max_words], self._table.vectors[:max_words]

    def prepare(self) -> None:
        _ = self._table

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch]:
        # A text is a sum of whitespace-separated chunks, and a chunk is a sum of words. Only the distinct
        # chunks are tokenized in Python; the sums are sparse matrix products.
        for batch_index, batch in enumerate(batched(texts, _TEXT_BATCH_SIZE)):
            chunks, chunk_counts = _count_items(pc.utf8_split_whitespace(pa.array(batch, pa.large_string())))
            words, word_counts = _count_items(pa.array(map(self._split_chunk, chunks), pa.list_(pa.large_string())))
            vectors, is_known = self._table.get_vectors(words)
            word_totals = np.bincount(chunk_counts.indices) @ word_counts if words else np.zeros(0)
            word_totals *= np.fromiter(map(is_word, words), bool, len(words))  # punctuation is not counted
            known_counts = np.maximum(chunk_counts @ (word_counts @ is_known), 1)
            chunk_counts.data /= np.repeat(known_counts, np.diff(chunk_counts.indptr))
            means = chunk_counts @ (word_counts @ vectors)
            indices = np.arange(len(batch)) + batch_index * _TEXT_BATCH_SIZE
            yield indices, EmbeddingBatch(means, (), int(word_totals.sum()), int(word_totals[~is_known].sum()))

    def _split_chunk(self, chunk: str) -> list[str]:
        if is_single_token(chunk) or (chunk and self._table.has_word(chunk)):
            return [chunk]
        return [chunk[start:end] for start, end in find_word_spans(chunk, self._table.has_word)]

    def encode_tokens(self, texts: list[str]) -> Batches[list[TokenVectors]]:
        for indices in batched(range(len(texts)), _TOKEN_BATCH_SIZE):
            spans = {index: list(find_word_spans(texts[index], self._table.has_word)) for index in indices}
            words = [texts[index][start:end] for index in indices for start, end in spans[index]]
            vectors = np.split(self._table.get_vectors(words)[0], np.cumsum(list(map(len, spans.values()))))
            yield indices, list(map(TokenVectors, vectors, map(build_offsets, spans.values())))


def _count_items(groups: pa.ListArray) -> tuple[list[str], Vectors]:
    """Return the distinct items of `groups`, and a sparse (groups, items) matrix of their counts."""
    from scipy import sparse

    items = groups.flatten().dictionary_encode()
    entries = np.ones(len(items), np.float32), items.indices.to_numpy(), groups.offsets.to_numpy()
    return items.dictionary.to_pylist(), sparse.csr_array(entries, shape=(len(groups), len(items.dictionary)))


def _download_vectors(source: str) -> Path:
    dataset_name = source.removeprefix(_GENSIM_DATA_PREFIX)
    path = Path(os.environ.get("GENSIM_DATA_DIR", "~/gensim-data")).expanduser() / dataset_name / f"{dataset_name}.gz"
    if path.exists():  # gensim would send a request even for an existing file
        return path
    try:
        with progress.track_step(f"Downloading {dataset_name} from gensim-data", 100) as advance:
            return Path(call_gensim("download_vectors", advance, name=dataset_name)["path"])
    except (GensimCallError, OSError) as error:
        raise InputError(f"cannot download {dataset_name} from gensim-data: {format_error(error)}") from None
