"""Shares inference and fine-tuning among the processes of `accelerate launch`, on one machine or several.

Rank 0 alone reads data, uses the cache and writes results. It sends the workers messages of the form (engine id,
method name, arguments). A model is never sent: each process has a replica of every registered engine.
"""

import atexit
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import batched, count
from typing import Any

import numpy as np

from evalharness.backends.capabilities import Prompt
from evalharness.common.arrays import Array
from evalharness.common.errors import DistributedError, format_error

_COLLECTIVE_TIMEOUT = timedelta(days=7)  # workers block while rank 0 trains probes; gloo reports a dead peer at once
_BLOCK_SIZE = 16  # adjacent requests are assigned to one process, as they may share a prefix or a batch
_ROUND_SECONDS = 10  # outputs are cached after each round
_FINISH, _ABORT = "finish", "abort"


@dataclass
class _Session:
    state: Any  # accelerate's `PartialState`
    # accelerate's collectives use the default group, whose timeout is minutes and whose memory may be the GPU's.
    group: Any
    replicas: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # each engine, and its original runtime options
    engine_ids: Iterator[int] = field(default_factory=count)


_session: _Session | None = None


@contextmanager
def join_process_group(is_enabled: bool, device: str | None) -> Iterator[bool]:
    """Connect to the launcher's other processes if `is_enabled`. Yield whether this process is a worker."""
    global _session
    if not (is_enabled and "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1):
        yield False
        return
    from accelerate import PartialState
    from torch import accelerator, distributed

    if not distributed.is_initialized():
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    state = PartialState(cpu=device == "cpu" or not accelerator.is_available())
    _session = session = _Session(state, distributed.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT))
    last_message: str | None = _ABORT
    try:
        yield get_rank() > 0
        last_message = _FINISH
    except DistributedError:  # the peers may be inside a collective, so only this process's exit can notify them
        last_message = None
        raise
    finally:
        if last_message:
            if get_rank() == 0:
                with suppress(DistributedError), _convert_errors(session):
                    _broadcast_message(session, last_message)
            # The group's threads would abort a process that exits while they still reference the last message.
            distributed.destroy_process_group(session.group)
        for engine, _ in list(session.replicas.values()):
            release_engine(engine)
        _session = None


def register_engines(engines: Iterable[Any]) -> None:
    """Share those of `engines` that run costly local models. Every process must register them in the same order."""
    for engine in engines:
        backend, runtime = engine.backend, engine.backend.runtime
        if _session and backend.is_cacheable and not backend.is_hosted:
            _session.replicas[next(_session.engine_ids)] = engine, runtime
            if runtime.device != "cpu":  # each process has its own device
                backend.runtime = runtime.model_copy(update={"device": str(_session.state.device)})


def serve_requests() -> None:
    """Execute rank 0's messages until its run ends."""
    assert _session
    with _convert_errors(_session):
        while (message := _broadcast_message(_session, None)) != _FINISH:
            if message == _ABORT:
                raise DistributedError("rank 0 ended with an error")
            _execute_message(_session, *message)


def get_rank() -> int:
    return _session.state.process_index if _session else 0


def get_engine_id(engine: object) -> int | None:
    """Return the id of `engine`, or None if it is not shared."""
    replicas = _session.replicas if _session else {}
    return next((engine_id for engine_id, (replica, _) in replicas.items() if replica is engine), None)


def release_engine(engine: Any) -> None:
    """Stop sharing `engine` in this process, so that its memory can be freed."""
    if _session and (engine_id := get_engine_id(engine)) is not None:
        _, engine.backend.runtime = _session.replicas.pop(engine_id)


def call_replicas(engine: object, method_name: str, *arguments: Any) -> list[Any]:
    """Return the result of a method of `engine` in each process. An exception in a shared engine ends the run."""
    if _session is None or (engine_id := get_engine_id(engine)) is None:
        return [getattr(engine, method_name)(*arguments)]
    with _convert_errors(_session):
        _broadcast_message(_session, (engine_id, method_name, arguments))
        return _execute_message(_session, engine_id, method_name, arguments)


def split_into_rounds(requests: list[Any]) -> Iterator[list[tuple[int, Any]]]:
    """Yield rounds of (index, request) pairs, which grow until one takes about `_ROUND_SECONDS` to consume."""
    assert _session
    pairs = sorted(enumerate(requests), key=lambda pair: 0 if isinstance(pair[1], Prompt) else -len(str(pair[1])))
    start, round_size = 0, _BLOCK_SIZE * _session.state.num_processes
    while start < len(pairs):
        start_time = time.monotonic()
        yield pairs[start : start + round_size]
        start += round_size
        round_size *= 2 if time.monotonic() - start_time < _ROUND_SECONDS / 2 else 1


def select_shard(pairs: list[tuple[int, Any]]) -> tuple[Array, list[Any]]:
    """Return the indices and the requests among `pairs` that this process computes."""
    assert _session
    blocks, process_count = list(batched(pairs, _BLOCK_SIZE)), _session.state.num_processes
    # The blocks are sorted by length, so they are interleaved to balance the cost of the contiguous shards.
    interleaved_blocks = [block for rank in range(process_count) for block in blocks[rank::process_count]]
    with _session.state.split_between_processes(interleaved_blocks) as shard:
        pairs = [pair for block in shard for pair in block]
    return np.array([index for index, _ in pairs], np.int64), [request for _, request in pairs]


def _broadcast_message(session: _Session, message: Any) -> Any:
    from torch.distributed import broadcast_object_list

    broadcast_object_list(messages := [message], src=0, group=session.group)
    return messages[0]


def _execute_message(session: _Session, engine_id: int, method_name: str, arguments: tuple[Any, ...]) -> list[Any]:
    from torch.distributed import gather_object

    result = getattr(session.replicas[engine_id][0], method_name)(*arguments)
    if get_rank() > 0:
        gather_object(result, dst=0, group=session.group)
        return []
    gather_object(None, results := [None] * session.state.num_processes, dst=0, group=session.group)
    return [result, *results[1:]]


@contextmanager
def _convert_errors(session: _Session) -> Iterator[None]:
    try:
        yield
    except DistributedError:
        raise
    except Exception as error:
        cause = "it lost its connection to a peer" if "gloo" in str(error).lower() else format_error(error)
        process_name = f"rank {session.state.process_index} of {session.state.num_processes}"
        raise DistributedError(f"{process_name} stopped: {cause}. Rerun the command to resume") from None
