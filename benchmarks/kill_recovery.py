"""Fifty runs that are killed at a random time and resumed, against an uninterrupted run."""

import gzip
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import get_brown_path, get_glove_path, run_uncached
from tests.kill_recovery import check_kill_recovery, read_outcomes

_TASKS = "-t glue/mrpc -t glue/stsb -t mmlu/astronomy"
# Each case's number of kills, and the arguments of `evalharness run`.
CASES = {
    "Counts and word vectors": (
        30,
        f"-m tfidf -m {{glove}} -m word2vec,epochs=2,corpus={{corpus}} {_TASKS} --limit 200 --train-limit 500",
    ),
    "MiniLM and DistilGPT2: probes and prompts": (14, f"-m minilm -m distilgpt2 {_TASKS} --limit 30 --train-limit 60"),
    "Fine-tuning MiniLM": (6, "-m minilm -t glue/sst2 -t glue/cola --protocol finetune --limit 60 --train-limit 96"),
}


def _is_same_outcome(outcome: tuple[float, list], expected: tuple[float, list]) -> bool:
    """Allow rounding error in regression outputs only: a resumed run forms different batches."""
    (score, predictions), (expected_score, expected_predictions) = outcome, expected
    if isinstance(expected_predictions[0], float):
        return abs(score - expected_score) < 1e-5 and np.allclose(predictions, expected_predictions, atol=1e-3)
    return outcome == expected


def _has_elapsed(kill_seconds: float, output_directory: Path, elapsed_seconds: float) -> bool:
    return elapsed_seconds >= kill_seconds


def _run_trials(case_name: str, kill_count: int, arguments: list[str], reference_directory: Path) -> list[str]:
    run_seconds = run_uncached(*arguments, directory=reference_directory).seconds
    expected, rng, finished_counts = read_outcomes(reference_directory), random.Random(0), []
    while len(finished_counts) < kill_count:
        with tempfile.TemporaryDirectory() as directory:
            is_kill_due = partial(_has_elapsed, rng.uniform(0.1, 1) * run_seconds)
            finished_count = check_kill_recovery(arguments, Path(directory), is_kill_due, expected, _is_same_outcome)
        if finished_count is not None:  # otherwise the run exited before the kill
            finished_counts.append(finished_count)
    return [case_name, str(kill_count), str(sum(map(bool, finished_counts))), str(len(finished_counts))]


def measure_kill_recovery() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as directory:
        corpus_path = Path(directory, "corpus.txt")
        corpus_path.write_bytes(gzip.decompress(get_brown_path().read_bytes())[:500_000])
        for case_name, (kill_count, template) in CASES.items():
            arguments = template.format(glove=get_glove_path(), corpus=corpus_path).split()
            yield _run_trials(case_name, kill_count, arguments, Path(directory, case_name))
