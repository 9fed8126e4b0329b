"""The wall time of processes, including start-up."""

import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.common import (
    MINILM,
    Comparison,
    format_agreement,
    get_data_directory,
    run_process,
    run_uncached,
    time_alternating,
)

_IMPORT_TRACING_SCRIPT = """
import atexit, sys
atexit.register(lambda: print("transformers" in sys.modules))
import evalharness.__main__
"""
_RERUN_OPTIONS = "-m", "tfidf", "-m", "minilm", "-t", "glue", "--limit", 500


def benchmark_stsb() -> Iterator[Comparison]:
    def score_with_mteb() -> float:
        script, glue_directory = Path(__file__).with_name("mteb_stsb.py"), get_data_directory() / "nyu-mll/glue"
        return float(run_process(sys.executable, script, MINILM, glue_directory).stdout.split()[-1])

    def score_with_harness() -> float:
        options = "-m", MINILM, "-t", "glue/stsb", "--protocol", "similarity", "--device", "cpu", "--json"
        with tempfile.TemporaryDirectory() as directory:
            return json.loads(run_uncached(*options, directory=directory).stdout)[0]["metrics"]["spearman"]

    (peer_seconds, expected), (seconds, score) = time_alternating(score_with_mteb, score_with_harness, round_count=5)
    agreement = format_agreement(abs(score - expected), 1e-4, f"Spearman {score:.5f},")
    yield Comparison("STS-B with MiniLM, end to end, cold cache", "MTEB", peer_seconds, seconds, agreement)


def benchmark_help() -> Iterator[Comparison]:
    commands = (partial(run_process, sys.executable, "-m", name, "--help") for name in ("lm_eval", "evalharness"))
    (peer_seconds, _), (seconds, _) = time_alternating(*commands, round_count=15)
    yield Comparison("`--help`", "lm-eval", peer_seconds, seconds)


def benchmark_rerun() -> Iterator[Comparison]:
    def time_run(train_limit: int, expects_import: bool = False) -> float:
        options = *_RERUN_OPTIONS, "--train-limit", train_limit, "--out", output_directory
        process = run_process(sys.executable, "-c", _IMPORT_TRACING_SCRIPT, "run", *options)
        if (was_imported := process.stdout.split()[-1]) != str(expects_import):
            raise SystemExit(f"'transformers' in sys.modules is {was_imported}, expected {expects_import}")
        return process.seconds

    with tempfile.TemporaryDirectory() as output_directory:
        cold_seconds = time_run(2000, expects_import=True)
        rerun_seconds, retrain_seconds = median(time_run(2000) for _ in range(3)), time_run(1500)
    peer, agreement = "the first run", "transformers is not imported"
    yield Comparison("Rerun TF-IDF and MiniLM on a GLUE subset", peer, cold_seconds, rerun_seconds, agreement)
    yield Comparison("New probes on the cached vectors", peer, cold_seconds, retrain_seconds, agreement)
