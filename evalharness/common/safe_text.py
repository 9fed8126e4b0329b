"""Sanitizes user text for output: redacts secrets and escapes control characters."""

import json
import logging
import re
from urllib.parse import quote, quote_plus

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # with bidi overrides
_MIN_SECRET_LENGTH = 4  # characters; redacting a shorter string would corrupt messages

_secrets: set[str] = set()


def escape_control_characters(text: str) -> str:
    """Replace each control character other than tab and newline with its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_inline(text: str) -> str:
    """Return `text` on one line, with its control characters escaped."""
    return escape_control_characters(" ".join(text.split()))


def register_secret(value: str) -> None:
    """Register `value` for `redact_secrets`, including its URL-encoded, JSON-escaped and `repr` forms."""
    if len(value) >= _MIN_SECRET_LENGTH and value.lower() not in ("true", "false", "none", "null"):
        encoded_value = value.encode(errors="backslashreplace")
        escaped_forms = json.dumps(value)[1:-1], repr(value)[1:-1], repr(encoded_value)[2:-1]
        _secrets.update(
            [value, *escaped_forms, quote(encoded_value), quote_plus(encoded_value), quote(encoded_value, safe="")]
        )


def _escape_log_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_control_characters(record.getMessage()), None
    return True


logging.getLogger("evalharness").addFilter(_escape_log_record)


def redact_secrets(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        # A short alphabetic secret is not redacted inside a longer word.
        boundary = r"\b" if secret.isalpha() and len(secret) < 8 else ""
        text = re.sub(f"{boundary}{re.escape(secret)}{boundary}", "[hidden]", text, flags=re.IGNORECASE)
    return text
