"""Timers, data paths and table rows that the benchmarks share."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISAGREEMENT_MARKER = "**exceeds the tolerance"  # a row that contains it fails its benchmark

type Timing = tuple[float, Any]  # the elapsed seconds and the return value
type Aggregator = Callable[[list[float]], float]


@dataclass
class Comparison:
    workload: str
    peer: str
    peer_seconds: float
    harness_seconds: float
    agreement: str = ""
    peak_share: str = ""

    def __iter__(self) -> Iterator[str]:
        """Yield the cells of the table row."""
        speedup = self.peer_seconds / self.harness_seconds
        yield from (self.workload, self.peer, f"{self.peer_seconds:.3g} s", f"{self.harness_seconds:.3g} s")
        yield f"{speedup:.{1 if speedup > 2 else 2}f}x"
        yield from (self.peak_share, self.agreement)


class ProcessResult(NamedTuple):
    seconds: float
    peak_megabytes: float  # the peak RSS that Linux reports
    stdout: str


def get_data_directory() -> Path:
    return Path(os.environ["EVALHARNESS_DATA"]).resolve()


def get_glove_path() -> Path:
    return get_data_directory().parent.parent / "vectors/glove.6B.50d.10k.txt.gz"


def get_brown_path() -> Path:
    return get_data_directory().parent.parent / "raw/corpus/brown.txt.gz"


def read_table(dataset: str, config: str, split: str) -> Any:
    import pandas as pd

    directory = get_data_directory() / dataset / config
    if not (paths := sorted(directory.glob(f"{split}-*.parquet"))):
        raise SystemExit(f"{directory} has no {split}-*.parquet; check EVALHARNESS_DATA and --subjects")
    return pd.concat(map(pd.read_parquet, paths), ignore_index=True)


def read_column(dataset: str, config: str, split: str, column_name: str) -> list[Any]:
    return read_table(dataset, config, split)[column_name].tolist()


def time_call(function: Callable[..., Any], *arguments: Any) -> Timing:
    start_time = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start_time, result


def time_alternating(*functions: Callable[[], Any], round_count: int, aggregate: Aggregator = median) -> list[Timing]:
    """Return the aggregated time and last result per function. Interleaving `functions` distributes system noise."""
    timers = (partial(time_call, function) for function in functions)
    return alternate_timers(*timers, round_count=round_count, aggregate=aggregate)


def alternate_timers(*timers: Callable[[], Timing], round_count: int, aggregate: Aggregator = median) -> list[Timing]:
    """Interleave `timers`. Each timer returns its elapsed seconds, so that it can measure inside another process."""
    earlier_rounds = [[timer()[0] for timer in timers] for _ in range(round_count - 1)]
    last_round = [timer() for timer in timers]
    return [
        (aggregate([seconds, *(times[index] for times in earlier_rounds)]), result)
        for index, (seconds, result) in enumerate(last_round)
    ]


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)` from a new process, so that the caller's RSS and GPU memory do not grow."""
    with ProcessPoolExecutor(1, get_context("spawn"), os.dup2, (2, 1)) as pool:  # stdout is reserved for tables
        return pool.submit(function, *arguments).result()


def run_process(*command: object, **environment: str) -> ProcessResult:
    """Run `command` with the extra variables `environment`, and exit if it fails."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=os.environ | environment, stdout=stdout, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise SystemExit(f"{shlex.join(map(str, command[:3]))} failed:\n{stderr.read()[-2000:]}")
        return ProcessResult(seconds, usage.ru_maxrss * 1024 / 1e6, stdout.read())


def run_harness(*arguments: object, **environment: str) -> ProcessResult:
    return run_process(sys.executable, "-m", "evalharness", *arguments, **environment)


def run_uncached(*arguments: object, directory: str | Path) -> ProcessResult:
    """Run `evalharness run` with the empty `directory` as its cache and output directory."""
    return run_harness("run", *arguments, "--out", directory, EVALHARNESS_CACHE=str(directory))


def format_agreement(difference: float, tolerance: float, quantity: str) -> str:
    """Return the agreement cell. Mark a `difference` above `tolerance`, as a speedup requires equal outputs."""
    if not difference <= tolerance:
        return f"{quantity} within {difference:.2g}, which {DISAGREEMENT_MARKER} {tolerance:.2g}**"
    return f"{quantity} within {difference:.1g}" if difference else f"{quantity} identical"
