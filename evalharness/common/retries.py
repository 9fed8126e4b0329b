"""Bounded retries of network requests, with exponential backoff."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.5, 8
_MIN_LOGGED_DELAY_SECONDS = 20


def is_transient_status(status: int) -> bool:
    return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def parse_retry_after(headers: Mapping[str, str] | Any) -> float:
    """Return the delay in seconds that a response's `headers` request, or 0 if they request none."""
    for name, units_per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(TypeError, ValueError):
            if math.isfinite(delay := float(headers.get(name, "")) / units_per_second):
                return max(delay, 0)
    with suppress(TypeError, ValueError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    return 0


def call_with_retries[R](
    request: Callable[[], R], get_delay: Callable[[Exception], float | None], retry_count: int, max_delay: float
) -> R:
    """Call `request` up to `retry_count + 1` times, and raise its last error.

    `get_delay` returns the delay in seconds that the server requests, 0 for backoff, or None for a permanent error.
    An error whose delay exceeds `max_delay` seconds is raised immediately.
    """
    backoff = _INITIAL_BACKOFF_SECONDS
    for _ in range(retry_count):
        try:
            return request()
        except Exception as error:
            if (delay := get_delay(error)) is None or delay > max_delay:
                raise
        if delay >= _MIN_LOGGED_DELAY_SECONDS:
            logging.getLogger("evalharness").warning("Retrying in %.0f s, as the server requests", delay)
        time.sleep(delay or backoff * random.SystemRandom().uniform(0.75, 1))
        backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
    return request()
