"""Requests to an OpenAI-compatible endpoint, with retries, and errors that never contain the API key."""

import os
import re
import textwrap
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import NonNegativeInt, PositiveInt

from evalharness.backends.hidden_settings import hide_value
from evalharness.common.errors import InputError, ModelLoadError
from evalharness.common.parallel import map_in_threads
from evalharness.common.retries import call_with_retries, is_transient_status, parse_retry_after
from evalharness.common.safe_text import redact_secrets
from evalharness.common.schema import Schema

# An exchange yields the fields of each request, and receives the response or an error. It does no I/O itself.
type Exchange[R] = Generator[dict[str, Any], Any, R]

MIN_TRUNCATABLE_LENGTH = 10  # characters; an oversized text is truncated by 10% per attempt
_OPENAI_URL = "https://api.openai.com/v1"
_TIMEOUT_SECONDS = 300
_PUBLIC_PATH = re.compile(r"(/(v\d{1,2}(beta|alpha)?|api|openai|inference|engines|compatible-mode))*")
_MAX_RETRY_DELAY_SECONDS = 3600
# Servers use different statuses for an oversized request, so match the message too.
_SIZE_ERROR = (
    r"context.(length|size|window)|too (long|large|many(?! requests))|tokens.per.request|"
    r"(maximum|at most|exceed|less than).*(tokens|batch|input|prompt)|batch size"
)
# The patterns for 429 and 500 are strict: truncating a text after a rate limit or a crash would change the score.
_SIZE_ERRORS_BY_STATUS: dict[int | None, str] = {
    400: _SIZE_ERROR,
    413: "",
    422: _SIZE_ERROR,
    429: "request too large",
    500: "too large to process|larger than the max context size|exceeds the available context size",
}
_REASONING_ERROR = r"(?i)max_completion_tokens|unsupported (parameter|value): .?.?(max_tokens|temperature)"


class HostedSettings(Schema):
    api: Literal["embeddings", "chat", "completions"] | None = None
    base_url: str | None = None
    key_env: str | None = None
    dimensions: PositiveInt | None = None
    reasoning: bool = False
    revision: str | None = None
    concurrency: PositiveInt = 8
    retries: NonNegativeInt = 6


class RequestTooLargeError(InputError):
    """The server rejected a request because of its size."""


def _is_size_error(error: Exception) -> bool:
    pattern = _SIZE_ERRORS_BY_STATUS.get(getattr(error, "status_code", None))
    return pattern is not None and bool(re.search(pattern, str(error), re.IGNORECASE))


def _get_retry_delay(error: Exception) -> float | None:
    import openai

    if not isinstance(error, openai.APIStatusError):
        return 0 if isinstance(error, openai.APIConnectionError) else None
    headers = error.response.headers
    if _is_size_error(error) or error.code == "insufficient_quota" or headers.get("x-should-retry") == "false":
        return None
    is_transient = is_transient_status(error.status_code) or error.status_code == HTTPStatus.CONFLICT
    return parse_retry_after(headers) if is_transient or headers.get("x-should-retry") == "true" else None


class Endpoint:
    def __init__(self, model: str, settings: HostedSettings) -> None:
        self.model, self.settings = model, settings
        self.api = settings.api or ("embeddings" if "embed" in model.lower() else "chat")
        base_url = settings.base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        self.url = self.request_url = base_url.rstrip("/")
        url_parts = urlsplit(self.url)
        if url_parts.scheme not in ("http", "https") or "@" in url_parts.netloc or url_parts.query:
            raise InputError(f"{model}: base_url must be an HTTP(S) URL with no password or query; see key_env")
        if url_parts.fragment or not _PUBLIC_PATH.fullmatch(url_parts.path):  # the path may contain a token
            placeholder = hide_value("base_url", f"{url_parts.path}#{url_parts.fragment}".rstrip("#"))
            self.url = f"{url_parts.scheme}://{url_parts.netloc}/{placeholder}"  # for messages and results
        # OPENAI_API_KEY is sent to another `base_url` only if `key_env` names it.
        self._is_default_url = settings.base_url is None or self.url == _OPENAI_URL
        key_variable = settings.key_env or ("OPENAI_API_KEY" if self._is_default_url else "")
        self._key = os.environ.get(key_variable, "").strip()
        if not self._key and (settings.key_env or self.url == _OPENAI_URL):
            is_variable_name = re.fullmatch(r"[A-Z]+(_[A-Z0-9]{1,12})*", key_variable)
            label = key_variable if is_variable_name else "that key_env names"
            raise InputError(f"{model}: set the API key in the environment variable {label}")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{model}: the API key in {key_variable} must contain only printable ASCII characters")

    @cached_property
    def _send_request(self) -> Callable[..., Any]:
        """The client's `create` method for `api`, bound to `model`."""
        try:
            import openai
        except ImportError:
            message = "hosted models need the 'hosted' extra: in the repository, run pip install '.[hosted]'"
            raise InputError(message) from None
        omitted_headers = () if self._is_default_url else ("OpenAI-Organization", "OpenAI-Project")
        client = openai.OpenAI(
            base_url=self.request_url,
            api_key=self._key or "none",
            default_headers=dict.fromkeys(omitted_headers, openai.Omit()),  # type: ignore[arg-type]
            max_retries=0,  # the SDK would resend an oversized request, and fails on a Retry-After over 120 s
            timeout=_TIMEOUT_SECONDS,
        )
        resource = client.chat.completions if self.api == "chat" else getattr(client, self.api)
        return partial(resource.create, model=self.model)

    def run_exchanges[R](self, exchanges: Iterable[Exchange[R]]) -> Iterator[R]:
        _ = self._send_request  # create one client before the threads start
        return map_in_threads(self.run_exchange, exchanges, self.settings.concurrency)

    def run_exchange[R](self, exchange: Exchange[R]) -> R:
        """Send each request that `exchange` yields, with retries, and return its result."""
        send_request, resume_exchange = self._send_request, exchange.__next__
        while True:
            try:
                request = partial(send_request, **resume_exchange())
                response = call_with_retries(request, _get_retry_delay, self.settings.retries, _MAX_RETRY_DELAY_SECONDS)
                resume_exchange = partial(exchange.send, response)
            except StopIteration as stop:
                return stop.value
            except InputError:
                raise
            except Exception as error:
                # Thrown outside this block, so that no traceback chains `error`, which may contain the key.
                resume_exchange = partial(exchange.throw, self._convert_error(error))

    def _convert_error(self, error: Exception) -> InputError:
        status = getattr(error, "status_code", None)
        message = redact_secrets(str(error).replace(self._key, "[key]") if self._key else str(error))
        reason = f"{type(error).__name__}: {textwrap.shorten(message, 400)}"
        if isinstance(error, AttributeError | TypeError | ValueError):
            reason = f"the response is not in the API's format ({reason})"
        reason += "; no key was sent, so set key_env=NAME to the key's variable" * (status == 401 and not self._key)
        reason += "; check the model's name, and whether base_url should end in /v1" * (status == 404)
        if status == 400 and not self.settings.reasoning and re.search(_REASONING_ERROR, message):
            reason += "; for a reasoning model, add ,reasoning=true"
        if (delay := _get_retry_delay(error) or 0) > _MAX_RETRY_DELAY_SECONDS:
            reason += f"; the server requests a retry in {delay:,.0f} s, so rerun the command after that delay"
        error_type = ModelLoadError if status in (401, 403, 404) else InputError
        return (RequestTooLargeError if _is_size_error(error) else error_type)(f"{self.model} at {self.url}: {reason}")

    def sort_by_index(self, items: list[Any], expected_count: int) -> list[Any]:
        """Return `items` in request order. Gemini omits an `index` of 0, and some servers omit every `index`."""
        has_indices = any(item.index is not None for item in items)
        indices = [item.index or 0 for item in items] if has_indices else range(len(items))
        if sorted(indices) != list(range(expected_count)):
            raise InputError(f"{self.url} did not return one indexed item for each of {expected_count} texts")
        return sorted(items, key=lambda item: item.index or 0)
