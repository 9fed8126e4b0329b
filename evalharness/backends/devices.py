"""Selects the torch device, and copies arrays to and from it. Importing this module takes seconds."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from evalharness.common.arrays import Array
from evalharness.common.errors import InputError

_MAX_CHUNK_BATCHES, _MAX_CHUNK_BYTES = 8, 2**26  # a chunk's outputs are in page-locked memory


def choose_device(device_name: str | None) -> torch.device:
    if device_name in (None, "auto"):
        from accelerate import PartialState

        return PartialState().device
    device, accelerator = torch.device(str(device_name)), torch.accelerator.current_accelerator(check_available=True)
    if device.type not in ("cpu", accelerator and accelerator.type):
        raise InputError(f"device='{device_name}' is unavailable: there is no {device.type} device on this machine")
    return device


def is_accelerator(device: torch.device) -> bool:
    """Return whether kernels on `device` run asynchronously, and have a fixed cost that favours large batches."""
    return device.type != "cpu"


def detect_training_dtype(device_name: str | None) -> str:
    if choose_device(device_name).type != "cuda":
        return "float32"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def copy_to_device(array: Array, device: torch.device) -> torch.Tensor:
    """Return `array` as a tensor on `device`. A copy to a GPU does not wait for the kernels in its queue."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def copy_to_host[K](outputs: Iterable[tuple[K, torch.Tensor]]) -> Iterator[tuple[K, Array]]:
    """Yield `outputs` with their tensors as arrays.

    With a GPU, the host waits once per chunk of `outputs`, and only after it has queued the kernels of the next chunk.
    """
    chunk: list[tuple[K, torch.Tensor]] = []
    previous_chunk: Iterable[tuple[K, Array]] = ()
    for key, tensor in outputs:
        if not tensor.is_cuda:
            yield key, tensor.cpu().numpy()
            continue
        chunk.append((key, tensor.to("cpu", non_blocking=True)))
        copy_event = torch.cuda.current_stream(tensor.device).record_event()
        if len(chunk) == _MAX_CHUNK_BATCHES or sum(tensor.nbytes for _, tensor in chunk) > _MAX_CHUNK_BYTES:
            yield from previous_chunk
            previous_chunk, chunk = _wait_for_chunk(chunk, copy_event), []
    yield from previous_chunk
    if chunk:
        yield from _wait_for_chunk(chunk, copy_event)


def _wait_for_chunk[K](chunk: list[tuple[K, torch.Tensor]], copy_event: Any) -> Iterator[tuple[K, Array]]:
    copy_event.synchronize()
    yield from ((key, tensor.numpy()) for key, tensor in chunk)
