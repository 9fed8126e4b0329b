"""gensim's subprocess: installation, recovery, and the features that cannot use it."""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import evalharness
from evalharness.common import gensim_process
from tests.gensim_reference import get_data_path, run_with_gensim
from tests.helpers import score_task, write_vectors

COMMAND = [sys.executable, "-m", "evalharness"]
WORKER_PATH = str(Path(gensim_process.__file__).with_name("worker.py"))


def run_command(arguments, **environment):
    return subprocess.run([*COMMAND, *arguments.split()], env=os.environ | environment, capture_output=True, text=True)


def find_workers(parent):
    return [child for child in parent.children() if child.is_running() and WORKER_PATH in child.cmdline()]


def hide_module(monkeypatch, hidden_name):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == hidden_name else find_spec(name))


@pytest.mark.slow
def test_gensim_is_installed_once_and_again_after_corruption():
    def run_lsa(output_directory):
        process = run_command(f"run -m lsa -t starter/lee --out {output_directory}", EVALHARNESS_GENSIM_PYTHON="")
        assert process.returncode == 0, process.stderr
        return process.stderr.count("Installing gensim"), evalharness.read_results(output_directory)[0].score

    install_count = int(importlib.util.find_spec("gensim") is None)
    expected_score = pytest.approx(score_task("lsa", "starter/lee").score, abs=1e-4)
    assert run_lsa("first") == (install_count, expected_score)
    assert run_lsa("second") == (0, expected_score)
    for package in Path("cache").glob("*/environments/*/lib/*/site-packages/scipy"):
        shutil.rmtree(package)
    assert run_lsa("third") == (install_count, expected_score)


@pytest.mark.slow
@pytest.mark.parametrize("python", ["missing/python", "false"])
def test_unusable_interpreter_is_reported(python):
    Path("corpus.txt").write_text("one two three\n" * 10)
    process = run_command("train word2vec corpus.txt --out words.vec", EVALHARNESS_GENSIM_PYTHON=python)
    assert process.returncode == 2 and process.stderr.startswith(f"error: cannot run gensim with {python}")
    assert process.stderr.count("\n") == 1 and not Path("words.vec").exists()


@pytest.mark.slow
def test_cached_outputs_need_no_worker():
    arguments = f"run -m {write_vectors()} -t starter/wordsim353"
    assert run_command(arguments).returncode == 0
    assert run_command(f"{arguments} --out rerun", EVALHARNESS_GENSIM_PYTHON="missing/python").returncode == 0


def test_corrupted_data_file_is_copied_again():
    expected_score = score_task("bow", "starter/lee").score
    for path in Path("cache").rglob("datasets/*/*.txt"):
        path.write_bytes(path.read_bytes().replace(b"the", b"cat"))
    assert score_task("bow", "starter/lee", out="rerun").score == expected_score


@pytest.mark.slow
def test_killed_worker_is_restarted():
    adapter = evalharness.load(get_data_path("lee_fasttext.bin"))
    expected = adapter.encode(["landlady"])
    [worker] = find_workers(psutil.Process())
    worker.kill()
    worker.wait()
    np.testing.assert_array_equal(adapter.encode(["landlady"]), expected)
    assert expected.any()


@pytest.mark.slow
def test_worker_stops_training_when_its_parent_is_killed():
    Path("corpus.txt").write_text("one two three four five six\n" * 5000)
    with subprocess.Popen([*COMMAND, "train", "word2vec,epochs=1000000", "corpus.txt", "--out", "v.bin"]) as parent:
        while parent.poll() is None and not (workers := find_workers(psutil.Process(parent.pid))):
            time.sleep(0.05)
        while workers[0].cpu_times().user < 3:  # CPU seconds, more than importing gensim takes
            time.sleep(0.05)
        parent.kill()
    deadline = time.monotonic() + 10
    while workers[0].is_running() and workers[0].status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline, "the worker is still running 10 s after its parent was killed"
        time.sleep(0.05)


def test_keyed_vectors_without_gensim_names_the_install_command(monkeypatch):
    adapter = evalharness.load(write_vectors())
    hide_module(monkeypatch, "gensim")
    with pytest.raises(evalharness.InputError, match="conda install -c conda-forge gensim"):
        _ = adapter.keyed_vectors


def test_elmo_without_h5py_names_the_install_command(monkeypatch, run_cli):
    hide_module(monkeypatch, "h5py")
    assert "pip install h5py" in run_cli("run", "-m", "elmo-small").error


def test_keyed_vectors_match_gensim_reference():
    @run_with_gensim
    def get_word_vectors(worker_path, words):
        import runpy

        from gensim.models.fasttext import load_facebook_vectors
        from gensim.test.utils import datapath

        worker, path = runpy.run_path(worker_path), datapath("lee_fasttext.bin")
        table = worker["read_fasttext_model"](path)
        with_subwords = worker["build_keyed_vectors"](**table)
        without_subwords = worker["build_keyed_vectors"](table["words"], table["vectors"], None, None)
        return with_subwords[words], without_subwords[words[:1]], load_facebook_vectors(path)[words]

    with_subwords, without_subwords, expected = get_word_vectors(WORKER_PATH, ["the", "landlady"])
    np.testing.assert_array_equal(with_subwords, expected)
    np.testing.assert_array_equal(without_subwords, expected[:1])


def test_gensim_download_does_not_import_downloaded_code():
    @run_with_gensim
    def record_download(worker_path):
        import runpy
        from unittest import mock

        with mock.patch("gensim.downloader.load", return_value="/downloaded") as load:
            return runpy.run_path(worker_path)["download_vectors"]("glove-twitter-25"), load.call_args.kwargs

    assert record_download(WORKER_PATH) == ({"path": "/downloaded"}, {"return_path": True})
