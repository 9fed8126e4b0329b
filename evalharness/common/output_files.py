"""Guards the files that users specify as outputs: no command replaces a file that it did not write."""

import re
from pathlib import Path

from evalharness.common.errors import InputError
from evalharness.common.files import write_atomically
from evalharness.common.integrity import is_intact, record_checksum

_REPORT_SIGNATURE = re.compile(
    rb"(?s)\s*\Z|# Leaderboard\s+Scores are times 100|## evalharness check|model,task,protocol,conditions|"
    rb'.{0,30}evalharness report\b|<\?xml.* name="evalharness"'
)


def require_replaceable_report(path: Path) -> None:
    """Raise `InputError` unless `path` is absent, empty, or matches `_REPORT_SIGNATURE`."""
    if _require_regular_file(path):
        with path.open("rb") as file:
            if not _REPORT_SIGNATURE.match(file.read(500)):
                raise InputError(f"{path} is not an evalharness report, and would be overwritten; specify another path")


def write_report(path: Path, text: str) -> None:
    require_replaceable_report(path)
    with write_atomically(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def require_replaceable_output(path: Path) -> None:
    """Raise `InputError` unless `path` is absent, or has content that `record_output` has recorded."""
    if _require_regular_file(path) and not is_intact(path, is_output=True):
        raise InputError(f"{path} is not a recorded evalharness output, and would be overwritten; delete it first")


def record_output(path: Path) -> None:
    """Allow a later command to replace `path`, whose format cannot store a signature."""
    record_checksum(path, is_output=True)


def _require_regular_file(path: Path) -> bool:
    """Return whether `path` exists, and raise `InputError` if it is a directory or a device."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a directory or a device, and not a regular file")
    return path.exists()
