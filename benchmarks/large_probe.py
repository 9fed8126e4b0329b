"""A probe on synthetic vectors, at MNLI's size and at 10% of that size. No text repeats, which is the worst case."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import run_harness
from benchmarks.options import get_options

_TEST_PAIR_COUNT, _DIMENSION = 9815, 768


class SyntheticEncoder:
    """Vectors with a decaying spectrum, as in real embeddings. A pair's correlation depends weakly on its label."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        basis = np.linalg.qr(rng.standard_normal((_DIMENSION, _DIMENSION)))[0] * np.arange(1, _DIMENSION + 1) ** -0.5
        shapes = (4099, _DIMENSION), (4093, _DIMENSION)
        self._tables = [(rng.standard_normal(shape) @ basis.T).astype(np.float32) for shape in shapes]

    def _get_noise(self, text_ids: np.ndarray) -> np.ndarray:
        return sum(table[text_ids % len(table)] for table in self._tables)

    def encode(self, texts: list[str]) -> np.ndarray:
        pair_ids, positions = np.array([text.split() for text in texts], int).T
        weights = (positions * (0.3 + 0.02 * (pair_ids % 3))).astype(np.float32)
        return self._get_noise(2 * pair_ids + positions) + weights[:, None] * self._get_noise(2 * pair_ids)


def benchmark_large_probe() -> Iterator[list[str]]:
    device, max_pair_count = get_options().device, get_options().sizes.probe_pair_count
    test_ids = range(max_pair_count, max_pair_count + min(_TEST_PAIR_COUNT, max_pair_count))
    for pair_count in (max_pair_count // 10, max_pair_count):
        with tempfile.TemporaryDirectory() as directory:
            for split, pair_ids in (("train", range(pair_count)), ("test", test_ids)):
                lines = (f"{pair_id} 0,{pair_id} 1,{pair_id % 3}\n" for pair_id in pair_ids)
                Path(directory, f"{split}.csv").write_text("premise,hypothesis,label\n" + "".join(lines))
            options = "-t", Path(directory, "test.csv"), "--train", Path(directory, "train.csv"), "--out", directory
            process = run_harness("run", "-m", f"{__name__}:SyntheticEncoder", "--device", device, "--json", *options)
        accuracy = json.loads(process.stdout)[0]["metrics"]["accuracy"]
        yield [f"{pair_count:,}", f"{process.seconds:.0f} s", f"{process.peak_megabytes:,.0f} MB", f"{accuracy:.3f}"]
