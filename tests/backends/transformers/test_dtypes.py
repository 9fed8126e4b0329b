"""The default dtype, and its effect on keys, baselines and reports."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import evalharness
from evalharness.backends import devices
from evalharness.backends.transformers import checkpoint
from evalharness.reports.markdown import LEADERBOARD_NAME
from tests.backends.transformers.reference import TEXTS, compute_reference_means
from tests.helpers import run_quietly, score_task

pytestmark = pytest.mark.slow
TASK = "glue/sst2"


@pytest.fixture
def mock_device(monkeypatch):
    """Return a function that sets the detected device's training dtype. Models still load on the real device."""
    return lambda dtype: monkeypatch.setattr(devices, "detect_training_dtype", lambda device: dtype)


@pytest.fixture
def save_checkpoint(build_tiny_model):
    def save_model(dtype="bfloat16", config_key="dtype", weights_format="safetensors"):
        directory = Path(shutil.copytree(build_tiny_model("bert"), "half"))
        model = transformers.AutoModel.from_pretrained(directory, dtype=dtype)
        (directory / "model.safetensors").unlink()
        if weights_format == "torch":
            torch.save(model.state_dict(), directory / "pytorch_model.bin")
        else:
            model.save_pretrained(directory, max_shard_size="20KB" if weights_format == "shards" else "1GB")
        config = json.loads((directory / "config.json").read_text())
        del config["dtype"]
        (directory / "config.json").write_text(json.dumps(config | ({config_key: dtype} if config_key else {})))
        return str(directory.absolute())

    return save_model


@pytest.fixture
def options(dataset_directory):
    return {"data_dir": str(dataset_directory), "limit": 8, "train_limit": 16}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("config_key", "weights_format"),
    [("dtype", "torch"), ("torch_dtype", "torch"), *((None, name) for name in ("safetensors", "shards", "torch"))],
)
def test_gpu_default_matches_transformers(save_checkpoint, mock_device, dtype, config_key, weights_format):
    mock_device("bfloat16")
    source = save_checkpoint(dtype, config_key, weights_format)
    expected = transformers.AutoModel.from_pretrained(source, dtype="auto").dtype
    assert getattr(torch, evalharness.load(source).settings["dtype"]) == expected == getattr(torch, dtype)


def test_hub_weights_are_downloaded_only_for_a_gpu(save_checkpoint, mock_device, monkeypatch):
    source, snapshot = Path(save_checkpoint(config_key=None)), Path("snapshot")
    snapshot.mkdir()

    def copy_files(repository, revision, patterns):
        for path in (path for pattern in patterns for path in source.glob(pattern)):
            shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr(checkpoint, "download_model_files", copy_files)
    for dtype, has_weights in ("float32", False), ("bfloat16", True):
        mock_device(dtype)
        assert evalharness.load("org/model").settings["dtype"] == dtype
        assert (snapshot / "model.safetensors").exists() == has_weights


def test_outputs_and_fingerprint_follow_the_resolved_dtype(save_checkpoint, mock_device):
    source, fingerprints = save_checkpoint(), {}
    for device_dtype, dtype in ("float32", "float32"), ("float16", "float32"), ("bfloat16", "bfloat16"):
        mock_device(device_dtype)
        adapter, explicit_adapter = evalharness.load(source), evalharness.load(source, dtype=dtype)
        error = np.abs(adapter.encode(TEXTS) - compute_reference_means(source, TEXTS)).max()
        assert error < 1e-4 if dtype == "float32" else 1e-4 < error < 0.1
        assert adapter.fingerprint == explicit_adapter.fingerprint
        fingerprints[dtype] = adapter.fingerprint
    assert fingerprints["float32"] != fingerprints["bfloat16"]


def test_default_dtype_on_real_device(save_checkpoint, device):
    adapter = evalharness.load(save_checkpoint("float16"), device=device)
    expected = {"cpu": "float32", "cuda": "float16"}[device]
    assert adapter.settings["dtype"] == expected
    assert adapter.engine.backend.load_runner().model.dtype == getattr(torch, expected)


def test_peft_adapter_has_dtype_of_base_model(save_checkpoint, mock_device):
    mock_device("bfloat16")
    model = transformers.AutoModel.from_pretrained(save_checkpoint(), dtype="float32")
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["query"])).save_pretrained("lora")
    adapter = evalharness.load("lora")
    assert adapter.settings["dtype"] == "bfloat16"
    assert adapter.engine.backend.load_runner().model.dtype == torch.bfloat16


@pytest.mark.parametrize(("stale_dtype", "dtype"), [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_stale_detection_fails_when_weights_load(save_checkpoint, mock_device, options, stale_dtype, dtype):
    mock_device(stale_dtype)
    adapter = evalharness.load(source := save_checkpoint())
    assert adapter.settings["dtype"] == stale_dtype
    mock_device(dtype)
    [result] = run_quietly([adapter], TASK, **options)
    assert result.status == "failed" and f"changed from {stale_dtype} to {dtype}" in result.reason
    assert score_task(source, TASK, **options).provenance.settings["dtype"] == dtype


def test_half_precision_result_is_found_without_torch(save_checkpoint, mock_device, options):
    mock_device("bfloat16")
    result = score_task(source := save_checkpoint(config_key=None), TASK, **options)
    program = (
        f"import sys, evalharness; [result] = evalharness.run({source!r}, {TASK!r}, **{options!r});"
        "print(result.provenance.finished, result.provenance.settings['dtype'], 'torch' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.strip() == f"{result.provenance.finished} bfloat16 False"


@pytest.mark.parametrize(
    ("protocol", "device_dtype", "dtype_option", "expected"),
    [
        ("probe", "float32", None, ("float32", None)),
        ("probe", "bfloat16", None, ("bfloat16", None)),
        ("finetune", "float32", None, ("float32", "float32")),
        ("finetune", "bfloat16", None, ("float32", "bfloat16")),
        ("finetune", "float32", "bfloat16", ("bfloat16", "bfloat16")),
    ],
)
def test_baseline_keeps_its_dtypes_on_another_device(
    save_checkpoint, mock_device, options, protocol, device_dtype, dtype_option, expected
):
    path, data_dir = Path("baseline.json"), options.pop("data_dir")
    mock_device(device_dtype)
    work = {"models": [save_checkpoint()], "tasks": [TASK], "protocol": protocol, **options}
    evalharness.update_baseline(path, work, data_dir=data_dir, dtype=dtype_option)
    [entry] = json.loads(content := path.read_text())["results"]
    assert (entry["dtype"], entry.get("training_dtype")) == expected

    mock_device("float16" if device_dtype == "bfloat16" else "bfloat16")
    [result] = evalharness.check(path, data_dir=data_dir)
    assert (result.outcome, result.reason, result.score) == ("passed", "", entry["score"])
    evalharness.update_baseline(path, {}, data_dir=data_dir)
    assert path.read_text() == content
    [result] = evalharness.check(path, data_dir=data_dir, dtype="float16")
    assert "the dtype is float16, but the baseline's is " in result.reason
    evalharness.update_baseline(path, {"models": [f"{work['models'][0]},name=renamed"]}, data_dir=data_dir)
    [entry] = json.loads(path.read_text())["results"]
    assert (entry["model"], entry["dtype"], entry.get("training_dtype")) == ("renamed", *expected)


def test_baseline_without_dtype_is_checked_in_float32(save_checkpoint, mock_device, options):
    path, data_dir, source = Path("baseline.json"), options.pop("data_dir"), save_checkpoint()
    evalharness.update_baseline(path, {"models": [source], "tasks": [TASK], **options}, data_dir=data_dir, device="cpu")
    path.write_text(path.read_text().replace('"dtype": "float32",', ""))
    mock_device("bfloat16")
    (candidate := evalharness.load(source)).encode(TEXTS)
    for models in [], [candidate]:
        assert [(result.outcome, result.reason) for result in evalharness.check(path, models, data_dir=data_dir)] == [
            ("passed", "")
        ]
    assert candidate.settings["dtype"] == "bfloat16"


def test_reports_distinguish_dtypes(build_tiny_model, options, run_cli):
    model = {"tiny": build_tiny_model("bert")}
    run_quietly(model, [TASK, "glue/rte"], dtype="float32", **options)
    run_quietly(model, ["superglue/rte", "superglue/boolq"], dtype="bfloat16", **options)
    overview = Path("results", LEADERBOARD_NAME).read_text().replace("\\", "").split("\n## ")[1]
    assert overview.startswith("Overview") and "tiny @float32" in overview and "tiny @bfloat16" in overview

    run_quietly(model, TASK, dtype="bfloat16", **options)
    assert "tiny @bfloat16, tiny @float32" in run_cli("compare", "results", "tiny", "tiny @float32").error
    output = run_cli("compare", "results", "tiny @float32", "tiny @bfloat16").out
    assert "The dtypes differ, float32 against bfloat16: sst2" in output
    assert run_cli("report", "results", "--out", "scores.csv").status == 0
    names = {line.partition(",")[0] for line in Path("scores.csv").read_text().splitlines()[1:]}
    assert names == {"tiny @float32", "tiny @bfloat16"}
