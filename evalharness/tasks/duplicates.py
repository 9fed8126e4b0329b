"""Normalise texts for duplicate detection."""

import html
import re
import unicodedata

import regex

_HTML_TAG = regex.compile(r"</?(?:a|b|br|div|em|i|p|span|strong)(?:\s[^<>]{0,200})?/?>", regex.IGNORECASE)
# Separators and signs within numbers are kept, as in "-1.5".
_IGNORED_CHARACTER = regex.compile(r"(?!-\d|(?<=\d).\d)[\p{P}\p{S}\p{Cf}\p{Cc}\u0300-\u036f\ufe0f ]")
_IGNORED_ASCII = bytes(code for code in range(128) if not chr(code).isalnum())
_IGNORED_ASCII_CHARACTER = re.compile(r"[^a-z0-9](?!(?<=-)\d|(?<=\d.)\d)")  # the same rule, several times faster
_DIGITS = b"0123456789"


def normalize_text(text: str) -> str:
    """Return `text` without letter case, Unicode form, accents, whitespace, punctuation, symbols and HTML markup.

    Many tokenizers drop all of these, so a model cannot distinguish texts that differ only in them.
    """
    if text.isascii() and "&" not in text and "<" not in text:  # fast paths
        if len((encoded_text := text.encode()).translate(None, _DIGITS)) == len(text):
            return encoded_text.lower().translate(None, _IGNORED_ASCII).decode() or " ".join(text.split())
        return _IGNORED_ASCII_CHARACTER.sub("", " ".join(text.lower().split()))
    folded_text = " ".join(unicodedata.normalize("NFKD", _HTML_TAG.sub(" ", html.unescape(text))).casefold().split())
    return _IGNORED_CHARACTER.sub("", folded_text) or folded_text
