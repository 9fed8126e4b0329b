import subprocess
import sys

import pytest
import torch

import evalharness
from evalharness.backends import devices
from evalharness.backends.transformers import trainer, training_data
from tests.backends.transformers.test_finetuning import run_finetuning
from tests.helpers import score_task


@pytest.mark.slow
@pytest.mark.parametrize(("supports_bfloat16", "dtype"), [(True, "bfloat16"), (False, "float16")])
def test_resolved_cuda_dtype_is_used_recorded_and_hashed(
    build_tiny_model, dataset_directory, monkeypatch, supports_bfloat16, dtype
):
    # Only dtype detection uses the mocked GPU: `model_runner` has a separate reference to `choose_device`.
    monkeypatch.setattr(devices, "choose_device", lambda device: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: supports_bfloat16)
    used_dtypes, checkpoints = [], set()
    compute_total_loss, train_model = training_data.compute_total_loss, trainer.Trainer.train_model

    def record_dtype(*arguments):
        used_dtypes.append(torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32)
        return compute_total_loss(*arguments)

    monkeypatch.setattr(training_data, "compute_total_loss", record_dtype)
    monkeypatch.setattr(
        trainer.Trainer, "train_model", lambda *arguments: checkpoints.add(arguments[1]) or train_model(*arguments)
    )
    default_result, float32_result = (
        run_finetuning(
            build_tiny_model("bert"), "glue/sst2", dataset_directory, limit=4, train_limit=8, dtype=requested_dtype
        )
        for requested_dtype in (None, "float32")
    )
    assert used_dtypes == [getattr(torch, dtype), torch.float32]
    assert (default_result.provenance.settings["dtype"], float32_result.provenance.settings["dtype"]) == (
        dtype,
        "float32",
    )
    assert default_result.provenance.key != float32_result.provenance.key and len(checkpoints) == 2


@pytest.mark.slow
def test_stored_result_is_reused_without_importing_torch(build_tiny_model, dataset_directory):
    options = {"protocol": "finetune", "data_dir": str(dataset_directory), "limit": 4, "train_limit": 8}
    result = score_task(build_tiny_model("bert"), "glue/sst2", **options)
    assert result.provenance.settings == evalharness.load(build_tiny_model("bert")).settings
    model = str(build_tiny_model("bert"))
    program = (
        f"import sys, evalharness; [result] = evalharness.run({model!r}, 'glue/sst2', **{options!r});"
        "print(result.provenance.finished, 'torch' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.strip() == f"{result.provenance.finished} False"
