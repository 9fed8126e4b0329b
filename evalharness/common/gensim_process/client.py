"""Calls the functions of `worker.py` in one subprocess, which is started on first use."""

import atexit
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from evalharness.common.errors import InputError
from evalharness.common.gensim_process.environment import INTERPRETER_HINT, get_gensim_python

type ProgressCallback = Callable[[float], None]


class GensimCallError(InputError):
    """gensim raised an exception for a request's arguments."""


class _WorkerExitError(InputError):
    """The worker process exited without a response."""


class _Worker:
    def __init__(self, python: str) -> None:
        self.parent_pid = os.getpid()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        # Isolated mode (-I) ignores PYTHONPATH, whose packages are built for another Python version.
        command = [python, "-I", str(Path(__file__).with_name("worker.py"))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        try:
            self._read_message()  # sent once gensim is imported
        except BaseException:
            self.close()
            raise

    @property
    def is_usable(self) -> bool:
        return self.parent_pid == os.getpid() and self._process.poll() is None

    def send_request(self, request: dict[str, Any], on_progress: ProgressCallback | None) -> dict[str, Any]:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(request, default=os.fspath).encode() + b"\n")
            self._process.stdin.flush()
            while "progress" in (message := self._read_message()):
                if on_progress:
                    on_progress(message["progress"])
        except BaseException:  # after an interrupt, the next request would receive the stale response
            self.close()
            raise
        return message

    def _read_message(self) -> dict[str, Any]:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return json.loads(line)
        exit_status = self._process.wait()
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise _WorkerExitError(f"the gensim process exited with status {exit_status}: {last_line or 'no message'}")

    def close(self) -> None:
        if self.parent_pid == os.getpid():
            with self._log, self._process:
                self._process.kill()


_worker: _Worker | None = None
_worker_lock = threading.Lock()


def _start_worker() -> _Worker:
    try:
        worker = _Worker(get_gensim_python())
    except (_WorkerExitError, OSError):  # the cached environment may be corrupt
        python = get_gensim_python(reinstall=True)
        try:
            worker = _Worker(python)
        except (_WorkerExitError, OSError) as error:
            raise InputError(f"cannot run gensim with {python} ({error}); {INTERPRETER_HINT}") from None
    atexit.register(worker.close)
    return worker


def call_gensim(function_name: str, on_progress: ProgressCallback | None = None, /, **arguments: Any) -> dict[str, Any]:
    """Return the result of `worker.py`'s `function_name`. Paths in `arguments` must be absolute."""
    global _worker
    with _worker_lock, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        if _worker is None or not _worker.is_usable:
            _worker = _start_worker()
        request = {"function": function_name, "arguments": arguments, "directory": directory}
        response = _worker.send_request(request, on_progress)
        if response.get("errno"):
            raise OSError(response["errno"], os.strerror(response["errno"]), response["filename"] or directory)
        if "error" in response:
            raise GensimCallError(response["error"])
        # Memory-mapped, as a fastText model's arrays occupy gigabytes.
        arrays = {file.stem: np.asarray(np.load(file, mmap_mode="c")) for file in Path(directory).glob("*.npy")}
        return response["result"] | arrays
