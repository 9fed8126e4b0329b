"""The options of a benchmark run, and the workload sizes that they select."""

import json
import os
from typing import NamedTuple

OPTIONS_VARIABLE = "EVALHARNESS_BENCHMARK_OPTIONS"  # passes the options to subprocesses, as JSON


class Sizes(NamedTuple):
    subjects: tuple[str, ...]
    sentence_count: int
    passage_count: int
    pair_count: int
    prompt_count: int
    max_new_tokens: int
    train_row_count: int
    epoch_count: int
    learning_rate: float
    probe_pair_count: int
    # The peers' candidate batch sizes, in descending order.
    scoring_batch_sizes: tuple[int, ...]
    encoding_batch_sizes: tuple[int, ...]
    generation_batch_sizes: tuple[int, ...]
    round_count: int  # the repetitions of each timing in process


_SUBJECTS = "anatomy", "management", "us_foreign_policy"
_FURTHER_SUBJECTS = "high_school_psychology", "marketing", "miscellaneous", "nutrition", "philosophy", "prehistory"
SIZES_BY_MODELS = {
    "pretrained": Sizes(
        subjects=_SUBJECTS,
        sentence_count=5000,
        passage_count=1000,
        pair_count=5010,
        prompt_count=64,
        max_new_tokens=128,
        train_row_count=1600,
        epoch_count=4,
        learning_rate=1e-4,
        probe_pair_count=393_000,
        scoring_batch_sizes=(16, 8, 4, 2, 1),
        encoding_batch_sizes=(128, 64, 32, 16, 8),
        generation_batch_sizes=(32, 16, 8, 4),
        round_count=1,
    ),
    "config": Sizes(
        subjects=_SUBJECTS + _FURTHER_SUBJECTS,
        sentence_count=30_000,
        passage_count=4000,
        pair_count=5010,
        prompt_count=512,
        max_new_tokens=128,
        train_row_count=12_800,
        epoch_count=4,
        learning_rate=5e-5,
        probe_pair_count=393_000,
        scoring_batch_sizes=(128, 64, 32, 16, 8, 4),
        encoding_batch_sizes=(1024, 512, 256, 128, 64, 32),
        generation_batch_sizes=(512, 256, 128, 64),
        round_count=3,
    ),
    "tiny": Sizes(
        subjects=_SUBJECTS[:1],
        sentence_count=32,
        passage_count=8,
        pair_count=16,
        prompt_count=4,
        max_new_tokens=8,
        train_row_count=64,
        epoch_count=2,
        learning_rate=1e-3,
        probe_pair_count=600,
        scoring_batch_sizes=(4, 2),
        encoding_batch_sizes=(8, 4),
        generation_batch_sizes=(4, 2),
        round_count=1,
    ),
}


class Options(NamedTuple):
    device: str = "cpu"
    models: str = "pretrained"
    dtype: str = "float32"
    subjects: list[str] | None = None
    limit: int | None = None
    model_directory: str | None = None

    @property
    def sizes(self) -> Sizes:
        sizes = SIZES_BY_MODELS[self.models]
        names = "sentence_count", "passage_count", "pair_count", "prompt_count", "train_row_count", "probe_pair_count"
        row_counts = {name: min(getattr(sizes, name), self.limit) for name in names if self.limit}
        return sizes._replace(subjects=tuple(self.subjects or sizes.subjects), **row_counts)


def get_options() -> Options:
    return Options(**json.loads(os.environ.get(OPTIONS_VARIABLE, "{}")))
