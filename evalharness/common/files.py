"""Path resolution and validation, and atomic writes."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from evalharness.common.errors import InputError, format_suggestion

_MAX_TEMPORARY_AGE_SECONDS = 24 * 3600


def get_cache_directory() -> Path:
    # A dedicated subdirectory of `root`, so that clearing the cache never deletes other files.
    root = os.environ.get("EVALHARNESS_CACHE") or platformdirs.user_cache_dir("evalharness")
    return Path(root).expanduser() / "evalharness-1"


def require_path(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        sibling_names = [entry.name for entry in path.parent.glob("*")]
        raise InputError(f"{path}: no such file or directory.{format_suggestion(path.name, sibling_names)}")
    return path


def resolve_relative_path(name: str, base_directory: Path, is_path: bool = False) -> str:
    """Return `name` joined to `base_directory` if that path exists or `is_path`; else `name`, which may be a Hub id.

    The result is relative if `name` and `base_directory` are, so that a stored path stays valid in another checkout.
    """
    if is_path:
        return str(base_directory / Path(name).expanduser())
    path = base_directory / name
    # Joining to "." would only strip a leading "./", which distinguishes a path from a built-in name.
    return str(path) if name and base_directory != Path() and path.exists() else name


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success, so that a crash never leaves a partial file."""
    path = path.resolve() if path.is_symlink() else path  # preserve the user's symlink
    path.parent.mkdir(parents=True, exist_ok=True)
    for stale_path in path.parent.glob(f".{'[0-9a-f]' * 32}.tmp"):  # orphaned by a killed process
        with suppress(OSError):
            if time.time() - stale_path.stat().st_mtime > _MAX_TEMPORARY_AGE_SECONDS:
                stale_path.unlink()
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):  # ENOSPC has no filename
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """Raise `InputError` unless `path` can be written, to fail before any expensive computation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} is a directory, or its parent directory is not writable")
