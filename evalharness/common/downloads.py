"""Cached HTTP downloads that resume after an interruption, which pooch does not support."""

import hashlib
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from evalharness.common import progress
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError, format_error
from evalharness.common.files import get_cache_directory
from evalharness.common.integrity import is_intact, read_cached_json, record_checksum, write_cached_json
from evalharness.common.retries import call_with_retries, is_transient_status, parse_retry_after

_RETRY_COUNT, _MAX_DELAY_SECONDS = 3, 300
_TIMEOUT_SECONDS = 30
_RESUME_DELAY_SECONDS = 0.1


def download_file(url: str, sha256: str | None = None) -> Path:
    """Return the cached path of `url`, and download it first if it is missing or corrupt."""
    path = get_cache_directory() / "downloads" / compute_digest(url, sha256) / url.rpartition("/")[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name("part")
    with FileLock(path.with_name("lock")):
        if is_intact(path) or (path.exists() and _compute_sha256(path) == sha256):
            return path
        try:
            call_with_retries(
                lambda: _fetch_bytes(url, partial_path), _get_retry_delay, _RETRY_COUNT, _MAX_DELAY_SECONDS
            )
        except (OSError, HTTPException) as error:
            raise InputError(f"cannot download {url}: {format_error(error)}") from None
        if sha256 and _compute_sha256(partial_path) != sha256:
            partial_path.unlink()
            raise InputError(f"{url} does not have the expected checksum (sha256={sha256})")
        record_checksum(path, partial_path)
        return partial_path.replace(path)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_retry_delay(error: Exception) -> float | None:
    if isinstance(error, HTTPError):
        return parse_retry_after(error.headers) if is_transient_status(error.code) else None
    return _RESUME_DELAY_SECONDS if isinstance(error, OSError | HTTPException) else None


def _fetch_bytes(url: str, partial_path: Path) -> None:
    """Append the remaining bytes of `url` to `partial_path`, or overwrite it if the download cannot resume."""
    version_path, headers = partial_path.with_name("version"), {}
    if is_intact(partial_path) and (version := read_cached_json(version_path)):
        # If `version` no longer matches, the server ignores the range and sends the entire file.
        headers = {"Range": f"bytes={partial_path.stat().st_size}-", "If-Range": version}
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if not headers or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        partial_path.unlink()
        return _fetch_bytes(url, partial_path)
    with response, partial_path.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
        try:
            write_cached_json(version_path, response.headers.get("ETag") or response.headers.get("Last-Modified"))
            with progress.track_step(f"Downloading {url.rpartition('/')[2]}", response.length or 0) as advance:
                while block := response.read1(1 << 20):
                    advance(file.write(block))
            if response.length:  # bytes that Content-Length declared and the server did not send
                raise IncompleteRead(b"", response.length)
        except BaseException:
            file.flush()
            record_checksum(partial_path)  # only a verified prefix is resumed
            raise
