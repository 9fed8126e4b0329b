"""The peak memory of retrieval from a million synthetic documents, of about the length of MS MARCO's passages."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.common import run_harness
from benchmarks.options import get_options
from evalharness import Backend
from evalharness.backends.capabilities import TextRole
from evalharness.common.arrays import Vectors

_DOCUMENT_COUNT, _TINY_DOCUMENT_COUNT, _QUERY_COUNT = 1_000_000, 1000, 100
_DIMENSION, _SPARSE_DIMENSION = 768, 30_000
_MIN_SPARSE_VALUE = 2.3
_FILLER = " lorem ipsum" * 28


class DenseEncoder(Backend):
    """Derives a distinct vector from the number with which a text starts. The vectors are cached."""

    batch_size = 256

    def get_revision(self) -> str:
        return "1"

    def encode_texts(self, texts: list[str], role: TextRole) -> Iterator[tuple[range, Vectors]]:
        tables = np.random.default_rng(0).standard_normal((2, 1024, _DIMENSION), np.float32)
        text_ids = np.array([text.partition(" ")[0] for text in texts], int)
        for start in range(0, len(texts), self.batch_size):
            high_digits, low_digits = np.divmod(text_ids[start : start + self.batch_size], 1024)
            yield (
                range(start, start + len(low_digits)),
                self.convert_vectors(tables[0, high_digits] + tables[1, low_digits]),
            )

    def convert_vectors(self, vectors: Vectors) -> Vectors:
        return vectors


class SparseEncoder(DenseEncoder):
    """Keeps about 40 values per text, as TF-IDF would."""

    def convert_vectors(self, vectors: Vectors) -> Vectors:
        matrix = sparse.csr_array(vectors * (vectors > _MIN_SPARSE_VALUE))
        matrix.resize(len(vectors), _SPARSE_DIMENSION)
        return matrix


def _write_collection(directory: Path, document_count: int) -> None:
    relevant_ids = range(0, document_count, max(document_count // _QUERY_COUNT, 1))
    for name, text_ids in (("corpus", range(document_count)), ("queries", relevant_ids)):
        with (directory / f"{name}.jsonl").open("w") as file:
            records = ({"_id": f"{name[0]}{text_id}", "text": f"{text_id}{_FILLER}"} for text_id in text_ids)
            file.writelines(json.dumps(record) + "\n" for record in records)
    (directory / "qrels").mkdir()
    (directory / "qrels/test.tsv").write_text("".join(f"q{text_id}\tc{text_id}\t1\n" for text_id in relevant_ids))


def benchmark_large_retrieval() -> Iterator[list[str]]:
    options = get_options()
    document_count = options.limit or (_TINY_DOCUMENT_COUNT if options.models == "tiny" else _DOCUMENT_COUNT)
    cases = ("dense", "DenseEncoder"), ("dense, from the cache", "DenseEncoder"), ("sparse", "SparseEncoder")
    with tempfile.TemporaryDirectory() as directory:
        (collection_directory := Path(directory, "collection")).mkdir()
        _write_collection(collection_directory, document_count)
        for index, (description, class_name) in enumerate(cases):
            arguments = "-m", f"{__name__}:{class_name}", "-t", collection_directory, "--device", options.device
            process = run_harness(
                "run",
                *arguments,
                "--json",
                "--out",
                Path(directory, str(index)),
                EVALHARNESS_CACHE=f"{directory}/cache",
            )
            score = json.loads(process.stdout)[0]["metrics"]["ndcg_at_10"]
            measurements = f"{process.seconds:.0f} s", f"{process.peak_megabytes:,.0f} MB", f"{score:.3f}"
            yield [f"{document_count:,}", description, *measurements]
