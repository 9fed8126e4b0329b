"""Requests to the Hub with timeouts and bounded retries. Offline, `huggingface_hub` would retry for minutes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from evalharness.common.retries import call_with_retries, is_transient_status, parse_retry_after

type RepositoryType = Literal["model", "dataset"]

_TIMEOUT_SECONDS = 10
_RETRY_COUNT, _MAX_DELAY_SECONDS = 4, 300  # the Hub's rate limits reset every five minutes
_QUICK_RETRY_COUNT, _QUICK_MAX_DELAY_SECONDS = 1, 2


class TransientHubError(Exception):
    """A request failed, and a library discarded the cause."""


def _get_retry_delay(error: BaseException | None, retry_timeouts: bool = True) -> float | None:
    """Return the retry delay for `error`, or None if it is permanent, as when offline (DNS or connection failure)."""
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    while error is not None:
        if isinstance(response := getattr(error, "response", None), httpx.Response):
            return parse_retry_after(response.headers) if is_transient_status(response.status_code) else None
        if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError | TransientHubError):
            return 0
        if isinstance(error, httpx.ReadTimeout):
            return 0 if retry_timeouts else None
        error = error.__cause__ or error.__context__
    return None


def call_with_hub_retries[R](request: Callable[[], R]) -> R:
    """Call `request`, and retry it after a 5xx, a 429, a dropped connection or a read timeout."""
    return call_with_retries(request, _get_retry_delay, _RETRY_COUNT, _MAX_DELAY_SECONDS)


def _request_commit(repository: str, repo_type: RepositoryType) -> str:
    from huggingface_hub import repo_info

    return repo_info(repository, repo_type=repo_type, timeout=_TIMEOUT_SECONDS).sha or ""


def fetch_latest_commit(repository: str, repo_type: RepositoryType, is_required: bool = False) -> str | None:
    """Return the commit hash; "" if the Hub rejects the request, and None if the Hub is unavailable.

    Unless `is_required`, the request is retried only once, because the caller can fall back on cached files.
    """
    from huggingface_hub import errors

    request = partial(_request_commit, repository, repo_type)
    try:
        if is_required:
            return call_with_hub_retries(request)
        get_delay = partial(_get_retry_delay, retry_timeouts=False)
        return call_with_retries(request, get_delay, _QUICK_RETRY_COUNT, _QUICK_MAX_DELAY_SECONDS)
    except errors.HfHubHTTPError as error:
        return None if is_transient_status(error.response.status_code) else ""
    except errors.HFValidationError:
        return ""
    except Exception:
        return None


def download_model_files(repository: str, revision: str | None, patterns: list[str]) -> Path:
    """Return the snapshot directory that contains the files of `repository` that match `patterns`."""
    from huggingface_hub import errors, snapshot_download

    download = partial(snapshot_download, repository, revision=revision, allow_patterns=patterns)
    if fetch_latest_commit(repository, "model") is None:  # `snapshot_download` has no timeout
        with suppress(errors.LocalEntryNotFoundError):
            return Path(download(local_files_only=True))
        call_with_hub_retries(partial(_request_commit, repository, "model"))
    return Path(call_with_hub_retries(download))
