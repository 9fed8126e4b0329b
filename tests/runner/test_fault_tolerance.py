"""After a fault, finished results persist, scores are unchanged, and the next run recovers or reports the cause."""

import errno
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

import evalharness
from tests import tiny_hub
from tests.helpers import ROOT_DIRECTORY, encode_hashed_words, run_quietly, score_task, write_vectors
from tests.kill_recovery import check_kill_recovery, read_outcomes
from tests.mock_http_server import serve_http

COMMAND = [sys.executable, "-m", "evalharness", "run"]
CRASHING_MODEL = """
import os, signal, time
from tests.helpers import encode_hashed_words

class Model:
    fingerprint, call_count = "1", 0

    def encode(self, texts):
        self.call_count += 1
        if "CRASH" in os.environ and self.call_count == 5:
            time.sleep(2.1)
        if "CRASH" in os.environ and self.call_count == 7:
            os.kill(os.getpid(), signal.SIGKILL)
        return encode_hashed_words(texts)
"""
BLOCKING_MODEL = """
import os, time

def encode(texts):
    if os.path.exists("block"):
        time.sleep(600)
    return [[len(text), text.count("e")] for text in texts]
"""


@pytest.mark.slow
def test_vectors_computed_before_a_kill_are_cached():
    Path("crashing.py").write_text(CRASHING_MODEL)
    arguments = ["-m", "crashing:Model", "-t", "starter/simlex999", "--batch-size", "100"]
    environment = os.environ | {"CRASH": "1", "PYTHONPATH": str(ROOT_DIRECTORY)}
    assert subprocess.run([*COMMAND, *arguments], env=environment).returncode == -signal.SIGKILL
    resumed_result = score_task("crashing:Model", "starter/simlex999")
    assert resumed_result.cost.texts_cached >= 300
    assert resumed_result.metrics == score_task(encode_hashed_words, "starter/simlex999").metrics


@pytest.fixture
def models():
    """One model per type of cache file. No model imports torch."""
    rng = random.Random(0)
    Path("corpus.txt").write_text(
        "".join(f"{tiny_hub.generate_sentence(rng)} {rng.choice(tiny_hub.KEYWORDS)}\n" for _ in range(200))
    )
    Path("cached.py").write_text(
        f"import sys; sys.path.append({str(ROOT_DIRECTORY)!r})\n"
        "from tests.helpers import encode_hashed_words as model\n"
        "class Model:\n    fingerprint, encode = '1', staticmethod(model)"
    )
    return ["cached.py:Model", write_vectors(), f"word2vec,dim=8,epochs=1,corpus={Path('corpus.txt').absolute()}"]


@pytest.fixture
def arguments(models, dataset_directory):
    model_options = [f"--model={model}" for model in models]
    return [*model_options, "-t", "glue/rte", "-t", "glue/stsb", "--data-dir", str(dataset_directory)]


@pytest.fixture(autouse=True)
def unload_model_module():
    yield
    sys.modules.pop("cached", None)


@pytest.mark.slow
@pytest.mark.parametrize("result_count", [0, 1, 3, 5])
def test_run_resumes_after_a_kill(arguments, result_count):
    subprocess.run([*COMMAND, *arguments, "--out", "reference"], check=True, capture_output=True)
    # The last model blocks in the first attempt, so that the kill always precedes the end of the run.
    Path("blocking.py").write_text(BLOCKING_MODEL)
    subprocess.run([*COMMAND, *arguments[3:], "-m", "blocking.py:encode", "--out", "reference"], check=True)
    Path("block").touch()
    delay = random.Random(result_count).uniform(0, 0.05)

    def is_kill_due(output_directory, elapsed_seconds):
        if is_due := len(list(output_directory.rglob("*.result.json"))) >= result_count and elapsed_seconds > 0.3:
            time.sleep(delay)
            Path("block").unlink()
        return is_due

    finished_count = check_kill_recovery(
        [*arguments, "-m", "blocking.py:encode"], Path("trial"), is_kill_due, read_outcomes("reference")
    )
    assert finished_count is not None and result_count <= finished_count <= 6


@pytest.mark.slow
def test_concurrent_runs_share_a_cache_and_an_output_directory(arguments, monkeypatch):
    commands = [*COMMAND, *arguments], [*COMMAND, *arguments, "-m", "bow"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]
    monkeypatch.setenv("EVALHARNESS_CACHE", "other-cache")
    subprocess.run([*COMMAND, *arguments, "-m", "bow", "--out", "serial"], check=True, capture_output=True)
    assert read_outcomes("results") == read_outcomes("serial") and len(read_outcomes("serial")) == 8
    assert Path("results/leaderboard.md").read_bytes() == Path("serial/leaderboard.md").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kept_fraction", [0, 0.9])
def test_run_recovers_from_any_truncated_output_file(models, dataset_directory, kept_fraction):
    def run_and_read_outcomes():
        assert not run_quietly(models, "glue/rte", data_dir=dataset_directory).failed
        return read_outcomes("results")

    expected, truncated_suffixes = run_and_read_outcomes(), set()
    for file in sorted(filter(Path.is_file, [*Path("results").rglob("*"), *Path("cache").rglob("*")])):
        if file.parts[0] == "cache":
            shutil.rmtree("results")
        # Replace the inode, because this process has memory-mapped some of the files.
        content = file.read_bytes()
        file.unlink()
        file.write_bytes(content[: int(kept_fraction * len(content))])
        assert run_and_read_outcomes() == expected, file
        truncated_suffixes.add(file.suffix)
    assert truncated_suffixes >= {".json", ".parquet", ".md", ".sqlite", ".arrow", ".f32", ".bin"}


def test_truncated_submission_is_rewritten(dataset_directory):
    [result] = run_quietly("bow", "glue/rte", data_dir=dataset_directory, split="test")
    expected = result.submission.read_bytes()
    result.submission.write_bytes(expected[:-10])
    run_quietly("bow", "glue/rte", data_dir=dataset_directory, split="test")
    assert result.submission.read_bytes() == expected


@contextmanager
def limit_file_size(max_bytes):
    """Make any write beyond `max_bytes` fail after a partial write, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [100, 5000, 12_000, 40_000])
def test_run_recovers_from_a_partial_write(models, dataset_directory, max_bytes):
    run_tasks = partial(run_quietly, models, ["glue/rte", "glue/stsb"], data_dir=dataset_directory)
    run_tasks(out="reference")
    shutil.rmtree("cache")
    run_quietly(models[1], "glue/rte", data_dir=dataset_directory)
    finished_outcomes = read_outcomes("results")
    with limit_file_size(max_bytes):
        try:
            causes = [result.reason for result in run_tasks().failed]
        except (OSError, evalharness.InputError) as error:
            causes = [str(error)]
    assert causes and all("too large" in cause or "disk" in cause for cause in causes), causes
    assert finished_outcomes.items() <= read_outcomes("results").items() <= read_outcomes("reference").items()
    assert not run_tasks().failed
    assert read_outcomes("results") == read_outcomes("reference") and not list(Path().rglob("*.tmp"))


def test_disk_full_error_includes_the_path(run_cli, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_quietly("tfidf", "starter/lee", out="warm-up")  # copies the data into the cache
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert f"{Path('results').absolute()}" in (error := run_cli("run", "-m", "bow", "-t", "starter/lee").error)
    assert error.endswith("No space left on device")


def test_only_stale_temporary_files_are_deleted():
    Path("results").mkdir()
    stale_path, recent_path, user_path = (Path("results", f".{name}.tmp") for name in ("a" * 32, "b" * 32, "notes"))
    for path in stale_path, recent_path, user_path:
        path.touch()
        os.utime(path, None if path is recent_path else (0, 0))
    run_quietly("bow", "starter/lee")
    assert [path.exists() for path in (stale_path, recent_path, user_path)] == [False, True, True]


@pytest.fixture
def snapshot_directory(build_tiny_model):
    """The snapshot of the model org/tiny in a Hub cache."""
    repository = Path("hf/hub/models--org--tiny")
    snapshot = shutil.copytree(build_tiny_model("bert"), repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    return snapshot


def run_with_unreachable_hub():
    with serve_http(lambda request: (503, {}, b"")) as address:
        pass  # the port is closed on exit
    hub_variables = {"HF_ENDPOINT": address, "HF_HOME": str(Path("hf").absolute()), "NO_PROXY": "*"}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | hub_variables
    command = [*COMMAND, "-m", "org/tiny", "-t", "starter/lee", "--json"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=45)


@pytest.mark.slow
def test_cached_model_runs_when_the_hub_is_unreachable(snapshot_directory, build_tiny_model):
    [result] = json.loads(run_with_unreachable_hub().stdout)
    assert result["score"] == pytest.approx(score_task(build_tiny_model("bert"), "starter/lee").score, abs=1e-5)


@pytest.mark.slow
def test_truncated_cached_weights_are_reported(snapshot_directory):
    weights_path = snapshot_directory / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-100])
    process = run_with_unreachable_hub()
    assert process.returncode == 1 and "hf cache rm model/org/tiny" in json.loads(process.stdout)[0]["reason"]
