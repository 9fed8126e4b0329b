"""The commands' output and error messages."""

import json
import os
import pty
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import evalharness
from tests.helpers import write_vectors

COMMAND = [sys.executable, "-m", "evalharness"]


def test_run_prints_a_table_and_report_prints_the_leaderboard(run_cli, dataset_directory):
    cli_result = run_cli(
        "run", "-m", "tfidf", "--model", write_vectors(), "--suite", "GLUE/sst2", "--data-dir", dataset_directory
    )
    assert cli_result.status == 0 and "tfidf" in cli_result.out and "100.0 [94.9, 100.0] †" in cli_result.out
    assert run_cli("report", "results").out == Path("results/leaderboard.md").read_text("utf-8")


def test_json_flag_prints_results(run_cli, dataset_directory, monkeypatch):
    monkeypatch.setenv("EVALHARNESS_DATA", str(dataset_directory))
    [result] = json.loads(run_cli("run", "-m", "bow", "-t", "glue/mrpc", "--json").out)
    expected = {"model": "bow", "task": "glue/mrpc", "protocol": "probe", "n": 72, "metrics": {"accuracy": 1, "f1": 1}}
    assert expected.items() <= result.items() and result["partial"]
    assert {"id", "label", "prediction", "scores"} <= set(pd.read_parquet(result["predictions"]))


@pytest.mark.slow
def test_terminal_shows_remaining_time():
    Path("slow.py").write_text(
        "import time\ndef encode(texts):\n    time.sleep(0.1)\n    return [[len(text), 1] for text in texts]"
    )
    master_fd, slave_fd = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"TERM": "xterm"}
    arguments = ["run", "-m", "slow:encode", "-t", "starter/simlex999", "--batch-size", "100"]
    output = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=slave_fd, stderr=slave_fd, env=environment) as process:
        os.close(slave_fd)
        with pytest.raises(OSError):  # reading a pty raises EIO once the process has exited
            while True:
                output += os.read(master_fd, 4096)
    assert process.returncode == 0 and 0 < output.index(b" left") < output.index(b"Starter")


@pytest.mark.slow
def test_remaining_time_excludes_the_first_batch(run_cli, monkeypatch):
    Path("recording.py").write_text(
        "batches = []\ndef encode(texts):\n    batches.append(texts)\n    return [[len(text), 1] for text in texts]"
    )

    def get_mock_time():  # ten hours of start-up in the first batch, and one minute per batch
        batch_count = len(getattr(sys.modules.get("recording"), "batches", []))
        return 36_000 * bool(batch_count) + 60 * batch_count

    monkeypatch.setattr("evalharness.common.progress.time", SimpleNamespace(monotonic=get_mock_time))
    cli_result = run_cli("run", "-m", "recording:encode", "-t", "starter/simlex999", "--batch-size", "100")
    hours = re.findall(r"encoding: \d+%, (.+):\d\d:\d\d left", cli_result.err)
    assert set(hours) == {"0"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-t glue/mrcp", "Did you mean 'glue/mrpc'?"),
        ("-t mrpc", "Did you mean 'glue/mrpc'?"),
        ("-t missing.yaml", "missing.yaml: no such file"),
        ("-m vectrs.txt", "no such file or directory. Did you mean 'vectors.txt'?"),
        ("-m tfidf,ngram=2", "Did you mean 'ngrams'?"),
        ("-m tfidf,corpus=absent.txt", "absent.txt: no such file"),
        ("-m {bert},pooling=clss", "Did you mean 'cls'?"),
        ("-m {bert},layer=3", "layers 0 (the embeddings) to 2"),
        ("-m absent_module:Model", "cannot import absent_module"),
        ("-m json:load_s", "Did you mean 'loads'?"),
        ("-m {datasets}", "no config.json"),
        ("--protocol prob", "Did you mean 'probe'?"),
        ("-t glue/rte --data-dir {datasets} --protocol similarity", "the task has no similarity protocol"),
        ("-t glue/rte --data-dir {datasets} --split valdation", "Did you mean 'validation'?"),
        ("-t glue/rte --data-dir .", "must contain datasets as <org>/<name>"),
        ("--data-dir absent", "absent: no such file or directory"),
        ("-t glue/rte --data-dir {datasets} --protocol prompt", "only a causal or seq2seq"),
        ("-t glue/rte --data-dir {datasets} --shots 2", "add --protocol prompt"),
        ("-m sentinel.py", "as in sentinel.py:Name"),
        ("-m typo.yaml", "'trained_on' has the unknown task 'glue/mnl'. Did you mean 'glue/mnli'?"),
        ("--limit 0", "limit=0"),
        ("--dtype float61", "Did you mean 'float16'?"),
        ("--out vectors.txt", "vectors.txt"),
    ],
)
def test_invalid_input_is_rejected_before_loading_models(
    run_cli, build_tiny_model, dataset_directory, arguments, message
):
    write_vectors()
    Path("typo.yaml").write_text("source: bow\ntrained_on: glue/mnl")
    Path("sentinel.py").write_text("class Model:\n    def __init__(self): open('loaded', 'w')\n    encode = print")
    arguments = arguments.format(bert=build_tiny_model("bert"), datasets=dataset_directory).split()
    assert message in run_cli("run", "-m", "sentinel:Model", *arguments).error
    assert not Path("loaded").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tasks:\n  a: {dataset: x\n", "line 3: invalid YAML"),
        ("tasks:\n\ta: 1\n", "line 2: invalid YAML"),
        ("", "invalid YAML"),
        ("version: 2024-13-01", "invalid YAML"),
        ("tasks:\n  a: {dataset: x, texts: t, labels: [a, b], metrics: f1, sizes: {valdation: 5}}", "'valdation'"),
        ("tasks:\n  a: {dataset: x, texts: '{t.upper}', labels: [a, b], metrics: f1}", "only a column's name"),
        ("tasks:\n  a: {dataset: x, texts: t, labels: [a, b], metrics: f1, protocols: prompt}", "requires a 'prompt'"),
        ("tasks:\n  a: {}\n  a: {}\n", "duplicate key 'a'"),
        ("tasks: !!python/object/apply:os.getcwd []\n", "invalid YAML"),
        ("task: {}\n", "Did you mean 'tasks'?"),
        ("tasks:\n  a: {dataset: x, texts: t, labels: [a, b], metric: f1}\n", "Did you mean 'metrics'?"),
        ("tasks:\n  a: {dataset: x, texts: t, labels: [a, b], metrics: pearson}\n", "not a metric for this task"),
        ("tasks:\n  a: {dataset: x, texts: t, labels: [a, b, c], metrics: f1}\n", "not a metric for this task"),
    ],
)
def test_invalid_suite_file_is_rejected(run_cli, content, message):
    Path("suite.yaml").write_text(content)
    assert message in run_cli("run", "-m", "bow", "-t", "suite.yaml").error


class NotFoundHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_listening", "arguments", "message"),
    [
        (True, ["-m", "minlm,ngrams=2"], "Did you mean 'minilm'?"),
        (False, ["-m", "minlm"], "Did you mean 'minilm'?"),
        (False, ["-m", "minilm"], "cannot fetch 'sentence-transformers/all-MiniLM-L6-v2' from the Hub"),
        (False, ["-m", "bow", "-t", "glue/rte"], "--data-dir"),
    ],
)
def test_missing_repository_or_unreachable_hub_prints_one_error(tmp_path, is_listening, arguments, message):
    with ThreadingHTTPServer(("127.0.0.1", 0), NotFoundHandler, bind_and_activate=False) as server:
        server.server_bind()
        if is_listening:
            server.server_activate()
            threading.Thread(target=server.serve_forever, daemon=True).start()
        hub_variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "*",
        }
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | hub_variables
        process = subprocess.run([*COMMAND, "run", *arguments], env=environment, capture_output=True, text=True)
        if is_listening:
            server.shutdown()
    assert process.returncode == 2 and len(process.stderr.splitlines()) == 1 and message in process.stderr


LINES = ["The café is “splendid”, isn’t it?", "", "A river passes the façade of the market."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encode_writes_a_row_for_each_line(run_cli, encoding, newline):
    Path("texts.txt").write_bytes("".join(line + newline for line in LINES).encode(encoding))
    model = write_vectors(words=["café", "the", "splendid", "façade"])
    assert run_cli("encode", model, "texts.txt", "--out", "out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), evalharness.load(model).encode(LINES))


@pytest.mark.parametrize("text", ["小猫喝水", "แมวดื่มน้ำ", "بلی پانی", "кошка", "é", "a\x1b[0m ~^~ §§§ ©® \x7f\x01"])
def test_utf8_in_any_script_is_read_as_utf8(run_cli, text):
    Path("texts.txt").write_text(text, "utf-8")
    Path("lengths.py").write_text("def encode(texts): return [[len(text)] for text in texts]")
    assert run_cli("encode", "lengths:encode", "texts.txt", "--out", "out.npy").status == 0
    assert np.load("out.npy").tolist() == [[len(text)]]


def test_report_is_utf8_under_a_legacy_code_page(run_cli):
    run_cli("run", "-m", write_vectors(), "-t", "starter/simlex999")
    process = subprocess.run([*COMMAND, "report"], env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert "∅" in process.stdout.decode()


def test_encode_keeps_counts_sparse_in_npz(run_cli):
    Path("texts.txt").write_text("a b b\nb c\n")
    run_cli("encode", "bow", "texts.txt", "--out", "out.npz")
    assert sparse.load_npz("out.npz").toarray().tolist() == [[1, 2, 0], [0, 1, 1]]


def test_failed_encode_preserves_the_output_file(run_cli):
    Path("texts.txt").write_text("text\n")
    run_cli("encode", "bow", "texts.txt", "--out", "out.npy")
    original_content = Path("out.npy").read_bytes()
    assert "no such file" in run_cli("encode", "absent.vec", "texts.txt", "--out", "out.npy").error
    assert Path("out.npy").read_bytes() == original_content


def test_list_prints_models_and_tasks(run_cli):
    assert {"tfidf", "lsa", "minilm", "glove-wiki-gigaword-300"} < set(run_cli("list", "models").out.split())
    assert {"glue/mrpc", "xnli/zh", "starter/lee"} < set(run_cli("list", "tasks").out.split())


def test_cache_clear_preserves_unrelated_files(run_cli):
    evalharness.load(write_vectors(words=[f"w{index}" for index in range(1000)]))
    Path("cache/notes.txt").write_text("notes")
    assert "0.3 MB  converted word vectors" in run_cli("cache", "info").out
    run_cli("cache", "clear")
    assert [file.name for file in Path("cache").iterdir()] == ["notes.txt"]


def test_help_does_not_import_heavy_libraries():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported_modules and not imported_modules & {"numpy", "pydantic", "torch", "datasets"}


@pytest.mark.slow
def test_transformer_run_prints_no_library_messages(build_tiny_model):
    command = [*COMMAND, "run", "-m", build_tiny_model("bert"), "-t", "starter/lee", "--json"]
    result_line, *other_lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert "starter/lee  similarity" in result_line and other_lines == ["Wrote results/leaderboard.md"]
