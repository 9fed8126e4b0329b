"""User-facing exceptions and their formatting."""

import difflib
from collections.abc import Iterable

from evalharness.common.safe_text import format_inline, redact_secrets


class InputError(ValueError):
    """An argument, setting or file is invalid. The message is one line that names the cause."""


class ModelLoadError(InputError):
    """A model cannot be loaded, so none of its tasks can run."""


class ModelNotFoundError(InputError):
    """A model is neither on disk nor available from the Hub."""


class DistributedError(Exception):
    """One of a run's processes has failed, so the others must stop."""


class NotApplicable(Exception):
    """A model cannot be evaluated on a task. The message is the reason."""


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names`, or "" if none is similar to `name`."""
    names_by_key = {candidate.lower(): candidate for candidate in known_names}
    # "mrpc" is far from "glue/mrpc" by edit distance, so the last path segment is a key too.
    names_by_key = {key.rpartition("/")[2]: value for key, value in names_by_key.items()} | names_by_key
    matches = difflib.get_close_matches(name.lower(), names_by_key, n=1, cutoff=0.7)
    return f" Did you mean '{names_by_key[matches[0]]}'?" if matches else ""


def build_unknown_name_error(kind: str, name: str, known_names: Iterable[str], hint: str = "") -> InputError:
    """Return an error with a suggestion similar to `name`, or else with `hint`, or else with `known_names`."""
    candidates = list(known_names)
    help_text = format_suggestion(name, candidates) or f" {hint or 'Choose from: ' + ', '.join(candidates)}."
    return InputError(f"unknown {kind} '{name}'.{help_text}")


def format_error(error: BaseException) -> str:
    """Return `error` as one line for a terminal or a table, with secrets redacted."""
    if isinstance(error, OSError) and error.strerror:
        prefix = f"{error.filename}: " if error.filename else ""
        return format_inline(redact_secrets(prefix + error.strerror))
    text = format_inline(redact_secrets(str(error)))
    if isinstance(error, InputError | NotApplicable | DistributedError):
        return text
    return f"{type(error).__name__}: {text if len(text) <= 400 else text[:400] + '…'}"
