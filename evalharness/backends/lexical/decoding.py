"""Decodes the words of a vector file, and detects a vocabulary that is not in the expected encoding."""

import codecs
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from evalharness.common.errors import InputError

_BOMS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_MAX_INVALID_FRACTION = 0.01  # invalid words per non-ASCII word; crawled text contains a few invalid bytes
_MIN_TRUNCATED_WORD_BYTES = 30  # the C tools truncate a word at 50 bytes or more
_LATIN_LEAD_BYTES = range(0xC2, 0xC6)  # in single-byte encodings, these bytes rarely end a word


def normalize_encoding(encoding: str) -> str:
    """Return the canonical name of the text codec `encoding`."""
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError("should name a text encoding, such as cp1252") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def transcode_utf16_or_utf32(
    file: BinaryIO, path: Path, encoding: str | None
) -> tuple[Callable[[int], bytes], str | None]:
    """Return a `read` function whose bytes are ASCII-compatible, and their encoding. UTF-16 and UTF-32 become UTF-8."""
    first_bytes = file.read(4)
    file.seek(0)
    encoding = encoding or next((name for name, boms in _BOMS.items() if first_bytes.startswith(boms)), None)
    if not encoding or not encoding.startswith(("utf-16", "utf-32")):
        return file.read, encoding
    decoder = codecs.getincrementaldecoder(encoding)()

    def read_as_utf8(byte_count: int) -> bytes:
        chunk = file.read(byte_count)
        try:
            return decoder.decode(chunk, final=len(chunk) < byte_count).encode()
        except UnicodeError as error:
            raise InputError(f"cannot read {path} as {encoding}: {error}") from None

    return read_as_utf8, "utf-8"


class WordDecoder:
    """Call `decode_words` on the entire vocabulary, then `check_encoding`.

    word2vec's C tools truncate long words, even inside a UTF-8 character. Such a word keeps its last bytes as escapes.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding
        self._multibyte_count = 0  # the number of words with a multibyte UTF-8 character
        self._invalid_words: list[bytes] = []
        self._ambiguous_words: list[bytes] = []  # b"caf\xe9" is truncated UTF-8, or complete Latin-1

    def decode_words(self, raw_words: Iterable[bytes]) -> list[str]:
        return list(map(self._decode_word, raw_words))

    def _decode_word(self, raw_word: bytes) -> str:
        try:
            word = raw_word.decode(self._encoding or "utf-8")
        except UnicodeDecodeError as error:
            self._record_error(raw_word, error)
            return raw_word.decode(self._encoding or "utf-8", "backslashreplace")
        self._multibyte_count += len(word) < len(raw_word)
        return word

    def _record_error(self, raw_word: bytes, error: UnicodeDecodeError) -> None:
        if error.reason not in ("unexpected end of data", "incomplete multibyte sequence"):
            self._invalid_words.append(raw_word)
        elif not raw_word[:-1].isascii():
            self._multibyte_count += 1
        elif len(raw_word) < _MIN_TRUNCATED_WORD_BYTES and raw_word[-1] not in _LATIN_LEAD_BYTES:
            self._ambiguous_words.append(raw_word)

    def check_encoding(self) -> None:
        """Raise `InputError` if more words are undecodable than truncation and isolated invalid bytes explain."""
        if self._encoding == "utf-8":  # set explicitly, so invalid bytes are expected
            return
        has_invalid_words = len(self._invalid_words) > _MAX_INVALID_FRACTION * self._multibyte_count
        if has_invalid_words or len(self._ambiguous_words) > self._multibyte_count:
            words = self._invalid_words + self._ambiguous_words
            raise InputError(
                f"{self._path}: {len(words):,} word(s) are not valid {self._encoding or 'UTF-8'}, such as "
                f"{words[0][:40]!r}; set the file's encoding, as in {self._path.name},encoding=cp1252, "
                "or keep such bytes as escapes with encoding=utf-8"
            )
