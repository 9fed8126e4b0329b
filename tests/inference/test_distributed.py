"""Multi-process runs under `accelerate launch`."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import evalharness
from tests.helpers import read_prediction_table, run_quietly, write_task

NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.05}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def launch_run(machine_count, *arguments):
    return launch_program(machine_count, "--module", "evalharness", "run", *arguments, "--device", "cpu")


def launch_program(machine_count, *arguments):
    """Start two processes on `machine_count` simulated machines, each with a separate working directory and cache."""
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    options = f"--multi_gpu --num_processes 2 --num_machines {machine_count}"
    options += f" --main_process_ip 127.0.0.1 --main_process_port {port}"
    launchers = []
    for machine_rank in range(machine_count):
        (directory := Path(f"machine{machine_rank}").absolute()).mkdir(exist_ok=True)
        command = [
            Path(sys.executable).with_name("accelerate"),
            "launch",
            *options.split(),
            "--machine_rank",
            machine_rank,
        ]
        command += arguments
        environment = os.environ | {"EVALHARNESS_CACHE": str(directory / "cache"), "GLOO_SOCKET_IFNAME": _LOOPBACK}
        with (directory / "log").open("w") as log_file:
            launchers.append(
                subprocess.Popen(
                    list(map(str, command)), cwd=directory, env=environment, stdout=log_file, stderr=log_file
                )
            )
    return launchers


def wait_for_exit_codes(launchers):
    try:
        return [launcher.wait(180) for launcher in launchers]
    finally:
        for launcher in launchers:
            launcher.terminate()


def read_log():
    return Path("machine0/log").read_text("utf-8")


def assert_same_predictions(result, expected):
    table, expected_table = read_prediction_table(result), read_prediction_table(expected)
    assert table.id.equals(expected_table.id) and table.prediction.equals(expected_table.prediction), result.task
    if "scores" in table and result.protocol in ("prompt", "head"):
        np.testing.assert_allclose(np.stack(table.scores), np.stack(expected_table.scores), atol=1e-4)
    elif "scores" in table:  # probabilities converge, but the logarithms of those near zero do not
        np.testing.assert_allclose(np.exp(np.stack(table.scores)), np.exp(np.stack(expected_table.scores)), atol=0.01)


@pytest.fixture
def suite(dataset_directory):
    """A task for each protocol."""
    defaults = {
        "dataset": "nyu-mll/glue",
        "config": "sst2",
        "texts": "sentence",
        "labels": ["negative", "positive"],
        "metrics": "accuracy",
    }
    prompt = {"question": "{sentence}", "answers": [" dreadful", " splendid"]}
    tasks = {name: {"protocols": name, "prompt": prompt} for name in ("probe", "prompt", "head", "finetune")}
    Path("protocols.yaml").write_text(str({"defaults": defaults, "tasks": tasks}))
    return Path("protocols.yaml").absolute()


@pytest.mark.slow
@pytest.mark.parametrize("machine_count", [1, 2])
def test_distributed_predictions_match_single_process(build_tiny_model, dataset_directory, suite, machine_count):
    classifier = build_tiny_model(
        "bert", "AutoModelForSequenceClassification", id2label={0: "negative", 1: "positive"}, **NO_DROPOUT
    )
    models = [
        f"{classifier},epochs=4,learning_rate=3e-3,train_batch_size=7",
        build_tiny_model("gpt2", "AutoModelForCausalLM", attn_pdrop=0, embd_pdrop=0, resid_pdrop=0),
        "bow",
    ]
    options = "-t", suite, "-t", "superglue/wic", "--limit", 45, "--data-dir", dataset_directory
    assert (
        wait_for_exit_codes(launch_run(machine_count, *(f"--model={model}" for model in models), *options))
        == [0] * machine_count
    ), read_log()
    expected = {
        (result.model, result.task): result
        for result in run_quietly(models, [suite, "superglue/wic"], limit=45, data_dir=dataset_directory)
        if result.score is not None
    }
    results = [result for result in evalharness.read_results("machine0/results") if result.score is not None]
    assert {result.protocol for result in results} == {"probe", "prompt", "head", "finetune"} and len(results) == len(
        expected
    )
    for result in results:
        assert_same_predictions(result, expected[result.model, result.task])
        assert result.n == 45 and result.cost.texts_encoded + result.cost.texts_cached >= result.texts.total
    assert read_log().count("Wrote results") == 1 and not Path("machine1/results").exists()


BLOCKING_MODEL = """
import os, pathlib, time

class Model:
    fingerprint = "1"

    def encode(self, texts):
        with open(pathlib.Path(__file__).with_name("requests.log"), "a") as file:
            file.writelines(f"{os.getpid()} {os.environ.get('RANK')} {text}\\n" for text in texts)
        while len(texts) > 16 and os.environ.get("RANK") == "1" and pathlib.Path(__file__).with_name("block").exists():
            time.sleep(0.1)
        return [[int(text) % 2, int(text) % 7] if text.isdigit() else [0, 0] for text in texts]
"""


@pytest.mark.slow
def test_killed_worker_is_reported_and_rerun_resumes():
    Path("blocking.py").write_text(BLOCKING_MODEL)
    (block_file := Path("block")).touch()
    splits = {
        name: {
            "text": [str(start + row_index) for row_index in range(201)],
            "label": [row_index % 2 for row_index in range(201)],
        }
        for name, start in (("train", 1000), ("validation", 2000))
    }
    arguments = "-m", f"{Path('blocking.py').absolute()}:Model", "-t", Path(write_task(splits)).absolute()

    def read_requests():
        return [line.split(maxsplit=2) for line in Path("requests.log").read_text().splitlines() if line[-1].isdigit()]

    launchers, deadline, worker_pids = launch_run(2, *arguments), time.monotonic() + 120, []
    while len(worker_pids) < 40 and time.monotonic() < deadline:  # rank 1 encodes 16 texts, then blocks in round 2
        time.sleep(0.2)
        with suppress(FileNotFoundError):
            worker_pids = [pid for pid, rank, _ in read_requests() if rank == "1"]
    psutil.Process(int(worker_pids[0])).kill()
    assert 0 not in wait_for_exit_codes(launchers)
    assert "error: rank 0 of 2 stopped: it lost its connection to a peer" in read_log()
    assert not evalharness.read_results("machine0/results")

    block_file.unlink()
    Path("requests.log").unlink()
    assert wait_for_exit_codes(launch_run(2, *arguments)) == [0, 0], read_log()
    [result] = evalharness.read_results("machine0/results")
    assert (result.score, result.cost.texts_cached) == (1, 32) and len(
        {text for _, _, text in read_requests()}
    ) == 402 - 32
    assert {rank for _, rank, _ in read_requests()} == {"0", "1"}


TRAINING_SCRIPT = """
import sys, accelerate, evalharness, numpy as np

class BufferBackend(evalharness.Backend):
    def get_revision(self):
        return None

    def encode_texts(self, texts, role):
        buffer = np.zeros((1, 1), np.float32)
        for index, text in enumerate(texts):
            buffer[:] = "splendid" in text
            yield [index], buffer

class RankBackend(BufferBackend):
    def get_revision(self):
        return str(accelerator.process_index)

accelerator, backend = accelerate.Accelerator(cpu=True, mixed_precision="bf16"), BufferBackend()
options = {"tasks": "glue/sst2", "data_dir": sys.argv[2], "quiet": True}
results = evalharness.run([backend, RankBackend], distributed=True, **options)
assert backend.runtime.device is None
if accelerator.is_main_process:
    assert results[0].score == 1 and "in another process" in results[1].model_dump_json()
    # The other process does not call `run`, so a collective would block.
    assert not evalharness.run(sys.argv[1], protocol="finetune", limit=4, train_limit=8, **options).failed
accelerator.wait_for_everyone()
assert (accelerator.num_processes, accelerator.mixed_precision) == (2, "bf16")
"""


@pytest.mark.slow
def test_run_inside_distributed_training_script(build_tiny_model, dataset_directory):
    (script := Path("train.py").absolute()).write_text(TRAINING_SCRIPT)
    launchers = launch_program(1, script, build_tiny_model("bert"), dataset_directory)
    assert wait_for_exit_codes(launchers) == [0], read_log()
