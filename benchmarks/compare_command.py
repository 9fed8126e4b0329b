"""`evalharness compare` on 40,000 rows, against the import time of transformers."""

import random
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.common import Comparison, run_harness, run_process, time_alternating

_ROW_COUNTS = {"train": 2000, "test": 40_000}


def benchmark_compare() -> Iterator[Comparison]:
    rng = random.Random(0)

    def generate_line(label: int) -> str:
        word_ids = rng.choices(range(30 * label, 300 + 30 * label), k=12)
        return f"{' '.join(f'w{word_id}' for word_id in word_ids)},{label}\n"

    with tempfile.TemporaryDirectory() as directory:
        for split, row_count in _ROW_COUNTS.items():
            lines = (generate_line(index % 2) for index in range(row_count))
            Path(directory, f"{split}.csv").write_text("text,label\n" + "".join(lines))
        task_options = "-t", Path(directory, "test.csv"), "--train", Path(directory, "train.csv")
        run_harness("run", "-m", "bow", "-m", "lsa,dim=20", *task_options, "--out", directory)
        (package_seconds, _), (class_seconds, _), (seconds, process) = time_alternating(
            partial(run_process, sys.executable, "-c", "import transformers"),
            partial(run_process, sys.executable, "-c", "from transformers import AutoModel"),
            partial(run_harness, "compare", directory, "bow", "lsa,dim=20"),
            round_count=5,
        )
    assert "does better on" in process.stdout
    yield Comparison(f"`compare` on {_ROW_COUNTS['test']:,} rows", "`import transformers`", package_seconds, seconds)
    yield Comparison("The same", "`from transformers import AutoModel`", class_seconds, seconds)
