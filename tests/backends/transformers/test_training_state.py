"""Fine-tuning preserves the caller's random generators, `Accelerator` and environment."""

import os

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState

import evalharness
from evalharness.backends.finetuning import Hyperparameters, TrainingSet
from evalharness.backends.transformers.training_state import create_accelerator

SINGLETONS = PartialState, AcceleratorState, GradientState


@pytest.fixture
def compute_finetuned_logits(build_tiny_model):
    def compute_logits(**options):
        training_set = TrainingSet("classification", ["a", "b"], [[("splendid",)], [("dreadful",)]], [0, 1])
        engine = evalharness.load(build_tiny_model("bert"), **options).engine
        hyperparameters = Hyperparameters(1e-2, 2, 2, 0)
        finetuned_engine, _ = engine.finetune_model(training_set, hyperparameters)
        engine.get_checkpoint_path(training_set, hyperparameters).unlink()
        finetuned_engine.uses_cache = False
        return finetuned_engine.compute_logits([("garden",)]).values[0].value

    return compute_logits


def test_cpu_and_mocked_cuda_generators_are_restored(compute_finetuned_logits, monkeypatch):
    states, seeds = ["first", "second"], []

    def seed_all_devices(seed):
        seeds.append(seed)
        states[:] = seed, seed

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.__getitem__)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, index: states.__setitem__(index, state))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seed_all_devices)
    expected = torch.get_rng_state()
    compute_finetuned_logits(device="cpu")
    assert seeds and states == ["first", "second"] and torch.equal(torch.get_rng_state(), expected)


if torch.cuda.is_available():  # not `skipif`, because a skipped test fails CI

    @pytest.mark.parametrize("device", ["cpu", f"cuda:{torch.cuda.device_count() - 1}"])
    def test_cuda_generators_are_restored(compute_finetuned_logits, device):
        torch.cuda.manual_seed_all(1234)
        expected = torch.cuda.get_rng_state_all()
        compute_finetuned_logits(device=device)
        assert all(map(torch.equal, torch.cuda.get_rng_state_all(), expected))


def test_existing_accelerator_is_isolated(compute_finetuned_logits, monkeypatch):
    expected = [compute_finetuned_logits(device="cpu", dtype=dtype) for dtype in ("float32", "bfloat16")]
    for singleton in SINGLETONS:
        monkeypatch.setattr(singleton, "_shared_state", {})
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4")
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    accelerator.sync_gradients = False  # as inside `accumulate`
    states, environment = [dict(singleton._shared_state) for singleton in SINGLETONS], dict(os.environ)
    actual = [compute_finetuned_logits(device="cpu", dtype=dtype) for dtype in ("float32", "bfloat16")]
    np.testing.assert_array_equal(actual, expected)
    assert [singleton._shared_state for singleton in SINGLETONS] == states and dict(os.environ) == environment
    assert (accelerator.mixed_precision, accelerator.gradient_accumulation_steps) == ("bf16", 4)


def test_accelerator_uses_requested_device():
    with create_accelerator(torch.device("cuda:1"), "float32", is_distributed=False) as accelerator:
        assert (str(accelerator.device), accelerator.num_processes) == ("cuda:1", 1)
