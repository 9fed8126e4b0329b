"""Isolates fine-tuning from the process-wide state of a caller, such as a training script."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import patch_environment

_MIXED_PRECISIONS = {"float32": "no", "float16": "fp16", "bfloat16": "bf16"}


def fork_random_state() -> AbstractContextManager[None]:
    """Restore the generators of the CPU and of every device on exit, because `torch.manual_seed` seeds them all."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    device_type = accelerator.type if accelerator else "cuda"
    return torch.random.fork_rng(range(torch.get_device_module(device_type).device_count()), device_type=device_type)


@contextmanager
def create_accelerator(device: torch.device, dtype: str, is_distributed: bool) -> Iterator[Accelerator]:
    """Yield an `Accelerator` for `device` and `dtype` that shares no state with any other."""
    variables = {"ACCELERATE_TORCH_DEVICE": str(device)}
    if not is_distributed:  # the other ranks do not call this function; some GPUs still need the NCCL variables
        variables |= {"LOCAL_RANK": "-1", "NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"}
    with ExitStack() as stack:
        # These singletons are configured once per process, and accelerate has no public API to create other instances.
        for singleton in (PartialState, AcceleratorState, GradientState):
            stack.callback(setattr, singleton, "_shared_state", vars(singleton)["_shared_state"])
            singleton._shared_state = {}
        # The caller's launcher may have configured FSDP, DeepSpeed or gradient accumulation.
        for name in [name for name in os.environ if name.startswith("ACCELERATE_")]:
            stack.callback(os.environ.update, {name: os.environ.pop(name)})
        with patch_environment(**variables):
            accelerator = Accelerator(
                device_placement=False,
                mixed_precision=_MIXED_PRECISIONS[dtype],
                cpu=is_distributed and device.type == "cpu",
            )
        if dtype == "float16" and device.type == "cpu":  # accelerate would silently train in float32
            accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")
        yield accelerator
