"""ELMo at the Original size, with random weights. No peer runs on current PyTorch."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

import evalharness
from benchmarks.common import Comparison, format_agreement, read_column, time_alternating
from tests import tiny_elmo

_FILTERS = ((1, 32), (2, 32), (3, 64), (4, 128), (5, 256), (6, 512), (7, 1024))
_ARCHITECTURE = {"cell_dim": 4096, "projection_dim": 512, "filters": _FILTERS, "char_dim": 16}


def benchmark_elmo() -> Iterator[Comparison]:
    texts = list(dict.fromkeys(read_column("nyu-mll/glue", "sst2", "validation", "sentence")))
    with tempfile.TemporaryDirectory() as directory:
        model = evalharness.load(tiny_elmo.save_elmo(Path(directory), **_ARCHITECTURE), device="cpu")
        model.encode(["Loading is not timed."])

    def encode_unsorted() -> np.ndarray:
        return np.vstack([model.encode(batch) for batch in batched(texts, 64)])

    timings = time_alternating(encode_unsorted, partial(model.encode, texts), round_count=1)
    (unsorted_seconds, expected), (seconds, vectors) = timings
    agreement = format_agreement(np.abs(vectors - expected).max(), 1e-3, "vectors")
    agreement += f"; {sum(len(text.split()) for text in texts) / seconds:,.0f} words per second"
    workload = f"ELMo Original, {len(texts)} sentences"
    yield Comparison(workload, "evalharness, in unsorted batches of 64", unsorted_seconds, seconds, agreement)
