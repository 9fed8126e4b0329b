"""The coverage of confidence intervals and the false positive rate of the paired test, by simulation."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from tests.simulation import CASES, simulate_tests

_TRIAL_COUNT = 2000


def measure_calibration() -> Iterator[list[str]]:
    with ProcessPoolExecutor() as pool:
        rates = pool.map(simulate_tests, CASES, repeat(_TRIAL_COUNT))
        for case, (coverage, false_positive_rate) in zip(CASES, rates, strict=True):
            yield [case, f"{coverage:.1%}", f"{false_positive_rate:.1%}"]
