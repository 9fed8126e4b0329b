"""Detects corrupt files in the cache, and recognises outputs that this package wrote.

An empty marker file, named after a content hash, records that this package wrote that content.
A marker has no content to corrupt, and can be created before the file is renamed into place.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from evalharness.common.digests import compute_digest, compute_file_digest, hash_file
from evalharness.common.files import get_cache_directory, write_atomically


def _get_marker_path(path: Path, content_hash: str, is_output: bool) -> Path:
    root = get_cache_directory()
    if is_output:  # identified by content alone, so that the user can move the file
        return root / "outputs" / content_hash
    # The path is relative, so that a cache stays valid when it is moved or restored.
    return root / "checksums" / compute_digest(path.relative_to(root).as_posix(), content_hash)


def record_checksum(path: Path, content_path: Path | None = None, is_output: bool = False) -> None:
    """Record the content of `content_path` (default: `path`) as valid for `path`, a cache file unless `is_output`."""
    content_hash = hash_file(content_path) if content_path else compute_file_digest(path)
    marker_path = _get_marker_path(path, content_hash, is_output)
    marker_path.parent.mkdir(parents=True, exist_ok=True)
    marker_path.touch()


def is_intact(path: Path, is_output: bool = False) -> bool:
    """Return whether `path` exists with recorded content. A large file is rehashed only if its `stat` has changed."""
    try:
        return _get_marker_path(path, compute_file_digest(path), is_output).exists()
    except FileNotFoundError:
        return False


@contextmanager
def write_with_checksum(path: Path) -> Iterator[BinaryIO]:
    """Write `path` atomically, so that `is_intact` accepts it."""
    with write_atomically(path) as file:
        yield file
        file.flush()
        record_checksum(path, Path(file.name))
    is_intact(path)  # memoizes a large file's hash, so that the next load does not compute it


def write_cached_json(path: Path, value: object) -> None:
    with write_with_checksum(path) as file:
        file.write(json.dumps(value).encode())


def read_cached_json(path: Path) -> Any:
    """Return the value that `write_cached_json` stored, or None if `path` is missing or corrupt."""
    return json.loads(path.read_bytes()) if is_intact(path) else None
