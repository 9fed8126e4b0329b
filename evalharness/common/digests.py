"""Digests of values and files, and library versions, for cache keys and provenance."""

import hashlib
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from operator import attrgetter
from pathlib import Path

import xxhash

from evalharness.common.files import get_cache_directory, write_atomically
from evalharness.common.gensim_process.environment import get_gensim_version

_MAX_UNMEMOIZED_BYTES = 1 << 24
_COARSE_TICK_SECONDS = 2  # the resolution assumed for integer timestamps; FAT's is the coarsest
_FINE_TICK_SECONDS = 0.02  # the resolution of the kernel clock, for all other timestamps


def compute_digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def compute_stat_digest(paths: Iterable[Path]) -> str:
    """Return a digest that changes when one of `paths` is written or replaced: unlike mtime, ctime cannot be reset."""
    get_fields = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
    return compute_digest([(str(path.resolve()), *get_fields(path.stat())) for path in sorted(paths)])


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the content hash of `path`. A large file's hash is memoized until its `stat` changes."""
    if path.stat().st_size <= _MAX_UNMEMOIZED_BYTES:
        return hash_file(path)
    memo_path = get_cache_directory() / "digests" / compute_digest(str(path.resolve()))
    stat_digest = compute_stat_digest([path])

    def format_memo(content_hash: str) -> bytes:  # the second field detects a stale or corrupt memo
        return f"{content_hash} {compute_digest(content_hash, stat_digest)}".encode()

    with suppress(FileNotFoundError):
        memo = memo_path.read_bytes()
        if memo == format_memo(content_hash := memo.partition(b" ")[0].decode("latin-1")):
            return content_hash
    can_memoize = _wait_for_clock_tick(path)
    content_hash = hash_file(path)
    if can_memoize:
        with write_atomically(memo_path) as file:
            file.write(format_memo(content_hash))
    return content_hash


def _wait_for_clock_tick(path: Path) -> bool:
    """Return whether any later write to `path` will change its ctime, after a brief wait if that ensures it."""
    ctime = path.stat().st_ctime
    tick_seconds = _COARSE_TICK_SECONDS if ctime.is_integer() else _FINE_TICK_SECONDS
    time.sleep(min(max(ctime + tick_seconds - time.time(), 0), _FINE_TICK_SECONDS))
    return time.time() >= ctime + tick_seconds


@cache
def get_library_versions(*libraries: str) -> dict[str, str]:
    return {name: get_gensim_version() if name == "gensim" else metadata.version(name) for name in libraries}
