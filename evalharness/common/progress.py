"""Progress on stderr, inside `show_progress` only: live bars in a terminal, and periodic lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from evalharness.common.safe_text import escape_control_characters

_LOG_INTERVAL_SECONDS = 20
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), TaskProgressColumn(), "{task.fields[eta]}"
    display = Progress(*columns, console=console, transient=True, disable=not console.is_interactive)
    token = _display.set(display)
    display.start()
    try:
        yield
    finally:
        if not display.disable:
            display.stop()
        _display.reset(token)


def log_message(line: str) -> None:
    if display := _display.get():
        display.console.out(escape_control_characters(line), highlight=False)


@contextmanager
def track_step(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function that advances it by an amount in the unit of `total`."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
        return
    task_id = display.add_task(escape_control_characters(description), total=total, eta="")
    start_time = last_log_time = time.monotonic()
    completed_amount = warmup_amount = 0.0

    def advance_bar(amount: float) -> None:
        nonlocal completed_amount, last_log_time, start_time, warmup_amount
        completed_amount, current_time = completed_amount + amount, time.monotonic()
        if not warmup_amount:  # the first increment includes loading or training, so the rate excludes it
            start_time, warmup_amount = current_time, completed_amount
            display.update(task_id, completed=completed_amount)
        if not warmup_amount + total / 1000 < completed_amount < total:
            return
        remaining_seconds = (
            (current_time - start_time) * (total - completed_amount) / (completed_amount - warmup_amount)
        )
        eta = f"{timedelta(seconds=round(remaining_seconds))} left"
        display.update(task_id, completed=completed_amount, eta=eta)
        if display.disable and current_time - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = current_time
            log_message(f"{description}: {completed_amount / total:.0%}, {eta}")

    try:
        yield advance_bar
    finally:
        display.remove_task(task_id)
