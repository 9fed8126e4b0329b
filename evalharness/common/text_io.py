"""Reads users' files in any supported compression format and encoding."""

import bz2
import gzip
import io
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO

from evalharness.common import size_limits
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.files import require_path
from evalharness.common.size_limits import SizeLimit

_BZIP2_MAGIC = re.compile(rb"BZh[1-9]1AY&SY")
_BLOCK_BYTES = _SAMPLE_BYTES = 1 << 20
# Rare encodings that chardet confuses with ASCII or Windows-1252.
_EXCLUDED_ENCODINGS = ("hz", "utf-7", "iso8859-1", "iso8859-15", "mac-iceland")


@contextmanager
def open_decompressed(path: Path, member: str | None = None) -> Iterator[BinaryIO]:
    """Open `path`, or `member` of a zip archive. Compression is detected by magic bytes; fsspec uses the suffix."""
    with path.open("rb", buffering=_BLOCK_BYTES) as file:
        magic_bytes = file.peek(10)[:10]  # type: ignore[attr-defined]
        try:
            stream: Any = file
            if magic_bytes.startswith(b"PK\x03\x04"):
                stream = _open_zip_member(file, member, path)
            elif magic_bytes.startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=file)
            elif _BZIP2_MAGIC.match(magic_bytes):
                stream = bz2.BZ2File(file)
            with stream:
                yield stream
        except (EOFError, OSError, zlib.error, zipfile.BadZipFile) as error:
            if getattr(error, "errno", None):  # from the operating system, not from gzip or bzip2
                raise
            raise InputError(f"{path} is corrupt or truncated: {error}") from None


def _open_zip_member(file: BinaryIO, member: str | None, path: Path) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        member_names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if member is None and len(member_names) != 1:
            hint = f"extract one, or for vectors add member=NAME: {', '.join(member_names)}"
            raise InputError(f"{path} contains {len(member_names)} files; {hint}")
        if member is not None and member not in member_names:
            raise build_unknown_name_error(f"member of {path}", member, member_names)
        return archive.open(member or member_names[0])
    except (OSError, RuntimeError, UnicodeError) as error:  # encryption, or an unsupported compression method
        raise InputError(f"cannot extract {path}: {error}") from None


def decode_file(path: Path, encoding: str | None = None, limit: SizeLimit = size_limits.FILE) -> tuple[str, str]:
    """Return the text of `path` and its encoding, which is detected unless `encoding` is set."""
    limit.validate_size((path := require_path(path)).stat().st_size, path)
    with open_decompressed(path) as file:
        content = bytearray()
        while block := file.read(_BLOCK_BYTES):
            content += block
            limit.validate_size(len(content), path)
    encoding = encoding or detect_encoding(content, path)
    try:  # concatenated files can have a byte order mark at the start of any line
        return content.decode(encoding).removeprefix("\ufeff").replace("\n\ufeff", "\n"), encoding
    except (UnicodeError, LookupError) as error:
        raise InputError(f"cannot read {path} as {encoding}: {error}") from None


def detect_encoding(content: bytes | bytearray, path: Path) -> str:
    import chardet

    encoding = chardet.detect(
        content,
        max_bytes=len(content) or 1,
        exclude_encodings=_EXCLUDED_ENCODINGS,
        prefer_superset=False,
        compat_names=False,
        no_match_encoding=None,
    )["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not text, or its encoding cannot be detected; save it as UTF-8")
    return "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding


def log_encoding(path: Path, encoding: str) -> None:
    if encoding not in ("utf-8", "utf-8-sig"):
        logging.getLogger("evalharness").warning("%s: read as %s", path, encoding)


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Stream the text of `path`. By default, `encoding` is detected from its first `_SAMPLE_BYTES`."""
    with open_decompressed(path) as file:
        encoding = encoding or detect_encoding(file.read(_SAMPLE_BYTES), path)
        file.seek(0)
        try:
            stream = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)
        except LookupError as error:
            raise InputError(f"cannot read {path} as {encoding}: {error}") from None
        try:
            yield stream
        except UnicodeError as error:
            raise InputError(f"cannot read {path} as {encoding}: {error}; save it as UTF-8") from None


def read_text(path: Path, encoding: str | None = None, limit: SizeLimit = size_limits.FILE) -> str:
    text, detected_encoding = decode_file(path, encoding, limit)
    if not encoding:
        log_encoding(path, detected_encoding)
    return text


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Return the lines of `path`. Unlike `str.splitlines`, do not split at a form feed or U+2028."""
    lines = re.split(r"\r\n|\n|\r", read_text(path, encoding))
    return lines if lines[-1] else lines[:-1]
