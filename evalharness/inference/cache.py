"""Stores float32 rows by request key, in one SQLite file per cache key."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import xxhash

from evalharness.common.arrays import Array
from evalharness.common.files import get_cache_directory

_SECONDS_BETWEEN_COMMITS = 2
_KEYS_PER_QUERY = 500
# Corruption can cause any other error, including one in decoding SQLite's message.
_SYSTEM_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CANTOPEN", "SQLITE_PERM")
_DATABASE_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)


class VectorCache:
    def __init__(self, cache_key: str) -> None:
        self._path = get_cache_directory() / "vectors" / f"{cache_key}.sqlite"
        self._salt = cache_key.encode()  # so that another model's rows fail their checksums
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(self._path, timeout=600)
        self._pending_records: list[tuple[bytes, bytes, bool, bytes]] = []
        self._last_commit_time = time.monotonic()

    def find_rows(self, keys: Sequence[str]) -> Iterator[tuple[int, Array, bool]]:
        """Yield the index, row and flag of each of `keys` that is stored with a valid checksum."""
        try:
            self._create_table()
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                index_by_hash = {
                    _hash_key(key): index for index, key in enumerate(keys[start : start + _KEYS_PER_QUERY], start)
                }
                placeholders = ",".join("?" * len(index_by_hash))
                query = f"SELECT key, vector, truncated, checksum FROM vectors WHERE key IN ({placeholders})"
                for key, row, flag, checksum in self._database.execute(query, list(index_by_hash)).fetchall():
                    if key in index_by_hash and isinstance(row, bytes) and self._is_intact(key, row, flag, checksum):
                        yield index_by_hash.pop(key), np.frombuffer(row, np.float32), bool(flag)
        except _DATABASE_ERRORS as error:
            self._recreate_if_corrupt(error)

    def add_rows(self, entries: Iterable[tuple[str, Array, bool]]) -> None:
        """Store each (key, row, flag) of `entries`."""
        for key, row, flag in entries:
            record = _hash_key(key), row.astype(np.float32).tobytes(), bool(flag)
            self._pending_records.append((*record, _compute_checksum(*record, self._salt)))
        if time.monotonic() - self._last_commit_time > _SECONDS_BETWEEN_COMMITS:
            self._commit_rows()

    def close(self) -> None:
        try:
            self._commit_rows()
        finally:
            self._database.close()

    def _is_intact(self, key: bytes, row: bytes, flag: int, checksum: bytes) -> bool:
        # Rows from earlier releases have no salt. They stay valid, as a hosted model's outputs cost money.
        return any(checksum == _compute_checksum(key, row, flag, salt) for salt in (self._salt, b""))

    def _commit_rows(self) -> None:
        records, self._pending_records, self._last_commit_time = self._pending_records, [], time.monotonic()
        if not records:
            return
        try:
            with self._database:  # one short transaction, so that other runs can share the file
                self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?)", records)
        except _DATABASE_ERRORS as error:
            self._recreate_if_corrupt(error)

    def _create_table(self) -> None:
        self._database.execute("PRAGMA page_size = 32768")  # a 4 kB page would contain only one BERT vector
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, truncated INT, checksum BLOB)"
        )

    def _recreate_if_corrupt(self, error: Exception) -> None:
        is_system_error = getattr(error, "sqlite_errorname", "").startswith(_SYSTEM_ERRORS)
        if is_system_error or not os.access(self._path.parent, os.W_OK):
            raise OSError(0, str(error), str(self._path)) from error
        self._database.close()
        self._path.unlink(missing_ok=True)
        self._database = sqlite3.connect(self._path, timeout=600)
        self._create_table()


def _hash_key(key: str) -> bytes:
    return xxhash.xxh3_128_digest(key.encode(errors="surrogatepass"))


def _compute_checksum(key: bytes, row: bytes, flag: int, salt: bytes) -> bytes:
    return xxhash.xxh3_64_digest(b"%s%r %d " % (salt, key, bool(flag)) + row)
