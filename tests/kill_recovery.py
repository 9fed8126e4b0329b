"""Kills a run with SIGKILL, and verifies that a rerun resumes it."""

import operator
import os
import signal
import subprocess
import sys
import time

import evalharness
from evalharness.results.store import read_predictions


def read_outcomes(output_directory):
    """Return the score and predictions of each result in `output_directory`, by model and task."""
    return {
        (result.model, result.task): (result.score, read_predictions(result, "prediction")["prediction"])
        for result in evalharness.read_results(output_directory)
        if result.score is not None
    }


def check_kill_recovery(arguments, directory, is_kill_due, expected, is_equal=operator.eq):
    """Return the number of results finished at the kill, or None if the run ended first.

    `is_kill_due` is polled with the output directory and the elapsed seconds.
    """
    (output_directory := directory / "results").mkdir(parents=True)
    command = [sys.executable, "-m", "evalharness", "run", *arguments, "--out", output_directory]
    environment = os.environ | {"EVALHARNESS_CACHE": str(directory / "cache"), "TMPDIR": str(directory.absolute())}
    start_time = time.monotonic()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not is_kill_due(output_directory, time.monotonic() - start_time):
            time.sleep(0.005)
        process.kill()
    finished_results = evalharness.read_results(output_directory)
    rerun = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert rerun.returncode == 0, rerun.stderr
    final_results = evalharness.read_results(output_directory)
    assert all(result in final_results for result in finished_results), "the rerun replaced a finished result"
    outcomes = read_outcomes(output_directory)
    assert outcomes.keys() == expected.keys()
    for key, outcome in outcomes.items():
        assert is_equal(outcome, expected[key]), f"{key}: score is {outcome[0]}, expected {expected[key][0]}"
    return len(finished_results) if process.returncode == -signal.SIGKILL else None
