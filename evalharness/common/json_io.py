"""Reads JSON from other programs and from other versions of this package."""

import json
import re
from pathlib import Path
from typing import Any

from evalharness.common.errors import InputError
from evalharness.common.text_io import read_text

_SURROGATE_ESCAPE = re.compile(r"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}")


def replace_lone_surrogates(text: str) -> str:
    """Replace unpaired surrogate escapes in JSON `text`, such as a truncated emoji, which UTF-8 cannot encode."""
    return _SURROGATE_ESCAPE.sub(lambda match: match[1] or "\ufffd", text)


def read_json(path: Path, encoding: str | None = None) -> Any:
    text = read_text(path, encoding)
    try:
        return json.loads(replace_lone_surrogates(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def reject_newer_format(content: Any, max_version: int, path: Path) -> None:
    """Raise `InputError` if the "format" field of `content`, read from `path`, exceeds `max_version`."""
    if isinstance(content, dict) and isinstance(version := content.get("format"), int) and version > max_version:
        raise InputError(f"{path} is in format {version}, from a newer evalharness; upgrade to read it")
