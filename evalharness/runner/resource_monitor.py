"""Time and peak memory for one task."""

import threading
import time
from typing import Self

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.05


class ResourceMonitor:
    """Samples resident memory, as the system's peak would include the previous model."""

    def __enter__(self) -> Self:
        self._process, self._stop_event = psutil.Process(), threading.Event()
        self.peak_bytes = self._process.memory_info().rss
        self._sampler = threading.Thread(target=self._sample_memory, daemon=True)
        self._sampler.start()
        self._start_time = time.perf_counter()
        return self

    def _sample_memory(self) -> None:
        is_stopped = False
        while not is_stopped:
            is_stopped = self._stop_event.wait(_SECONDS_BETWEEN_SAMPLES)
            self.peak_bytes = max(self.peak_bytes, self._process.memory_info().rss)

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self._start_time
        self._stop_event.set()
        self._sampler.join()
