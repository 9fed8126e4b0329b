"""Recovery from simulated out-of-memory errors."""

import numpy as np
import pytest
import torch
import transformers

import evalharness
from evalharness.backends.transformers import loading
from tests.helpers import score_task
from tests.inference.test_distributed import assert_same_predictions


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "task"),
    [("probe", "glue/rte"), ("prompt", "glue/rte"), ("finetune", "glue/rte"), ("probe", "squad/v1")],
)
def test_oom_retry_preserves_predictions(build_tiny_model, dataset_directory, monkeypatch, protocol, task):
    model = build_tiny_model("gpt2", "AutoModelForCausalLM", attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    options = {"protocol": protocol, "data_dir": dataset_directory, "limit": 30, "train_limit": 60}
    expected, forward, rejected_sizes = score_task(model, task, **options), transformers.GPT2Model.forward, []

    def raise_oom(self, input_ids, **inputs):
        if input_ids.numel() > 100:
            rejected_sizes.append(input_ids.numel())
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(self, input_ids, **inputs)

    monkeypatch.setattr(transformers.GPT2Model, "forward", raise_oom)
    monkeypatch.setenv("EVALHARNESS_CACHE", "other-cache")
    assert_same_predictions(score_task(model, task, out="retried", **options), expected)
    assert rejected_sizes


def test_oom_on_load_falls_back_to_automatic_device_map(build_tiny_model, monkeypatch):
    expected, load_model, devices = (
        evalharness.load(build_tiny_model("bert")).encode(["a text"]),
        loading.load_model,
        [],
    )

    def raise_oom(checkpoint, model_type, device, *arguments):
        devices.append(str(device))
        if device != "auto":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return load_model(checkpoint, model_type, device, *arguments)

    monkeypatch.setattr(loading, "load_model", raise_oom)
    np.testing.assert_allclose(evalharness.load(build_tiny_model("bert")).encode(["a text"]), expected, atol=1e-5)
    assert devices[1:] == ["auto"]
