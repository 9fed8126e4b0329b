"""A dataset from the Hub, or from a directory in the Hub's layout. Each split is cached on first use."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalharness.common import size_limits
from evalharness.common.code_digest import compute_code_digest
from evalharness.common.digests import compute_digest, compute_stat_digest, get_library_versions
from evalharness.common.errors import InputError, build_unknown_name_error, format_error
from evalharness.common.files import get_cache_directory
from evalharness.common.hub import call_with_hub_retries, fetch_latest_commit
from evalharness.common.integrity import is_intact, read_cached_json, write_cached_json, write_with_checksum
from evalharness.tasks.sources.base import ColumnSource
from evalharness.tasks.sources.dataset_builders import (
    DatasetIndex,
    build_index,
    build_table,
    find_builder,
    get_class_names,
)

_CACHE_FORMAT = 1  # increment when splits cached by an earlier release can no longer be read


def get_dataset_revision(dataset: str | Path) -> str | None:
    """Return an id of the content of `dataset`: empty if the Hub has none, and None if the Hub is unavailable."""
    if isinstance(dataset, Path):
        return compute_stat_digest(file for file in dataset.rglob("*") if file.is_file() and ".git" not in file.parts)
    return fetch_latest_commit(dataset, "dataset")


class HubSource(ColumnSource):
    """One config's splits. A nested column is named with dots, as in `answers.text`."""

    def __init__(self, dataset: str | Path, config: str | None, revision: str | None) -> None:
        self._name = f"dataset '{dataset}'" + (f" ({config})" if config else "")
        self._dataset, self._config, self._revision = dataset, config, revision
        self._is_offline = revision is None
        self._directory: Path | None = None  # the cache directory of the splits; None without a revision
        self._tables: dict[str, Any] = {}
        self.index = self._load_index()
        self.is_text = self.index.is_text

    @property
    def splits(self) -> Collection[str]:
        return self.index.splits

    def describe_location(self, split: str) -> str:
        return self._name

    def get_column_names(self, split: str) -> list[str]:
        return self._get_table(split).column_names

    def read_column(self, split: str, name: str) -> list[Any]:
        column_name = self.resolve_column_name(split, name)
        column = self._get_table(split).column(column_name)
        size_limits.COLUMN.validate_size(column.nbytes, f"{self._name}: '{column_name}' in the split '{split}'")
        return column.to_pylist()

    def get_class_names(self, split: str, name: str) -> list[str] | None:
        column_name = self.resolve_column_name(split, name)
        return get_class_names(self._get_table(split)).get(column_name)

    def _load_index(self) -> DatasetIndex:
        cache_root = get_cache_directory() / "datasets"
        index_path = cache_root / f"{compute_digest(str(self._dataset), self._config, _CACHE_FORMAT)}.json"
        cached_index = read_cached_json(index_path)
        if self._is_offline and not cached_index:
            with suppress(Exception):  # `datasets` may have a copy from another program
                self._builder = find_builder(self._dataset, self._config, None)
                return build_index(self._builder)
            self._revision = self._fetch_required_commit()
        if self._is_offline:
            self._revision, cache_key = cached_index["revision"], cached_index["key"]
        elif self._revision:
            code_versions = get_library_versions("datasets"), compute_code_digest("evalharness.tasks")
            cache_key = compute_digest(str(self._dataset), self._config, self._revision, *code_versions)
        else:
            return build_index(self._builder)
        self._directory = cache_root / cache_key
        if cached_index and cached_index["key"] == cache_key:  # a config lookup takes longer than scoring a small model
            return DatasetIndex(*cached_index["index"])
        index = build_index(self._builder)
        write_cached_json(index_path, {"revision": self._revision, "key": cache_key, "index": index})
        return index

    def _get_table(self, split: str) -> Any:
        if split not in self.splits:
            raise InputError(f"{self._name}: {build_unknown_name_error('split', split, self.splits)}")
        if split not in self._tables:
            self._tables[split] = self._load_table(split)
        return self._tables[split]

    def _load_table(self, split: str) -> Any:
        import pyarrow as pa

        path = self._directory and self._directory / f"{compute_digest(split)}.arrow"
        if not (path and is_intact(path)):
            builder = self._builder
            (scratch_root := get_cache_directory() / "datasets").mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=scratch_root, ignore_cleanup_errors=True) as scratch_directory:
                table = self._call_datasets(partial(build_table, builder, split, scratch_directory))
                if not path:
                    return table
                with write_with_checksum(path) as file, pa.ipc.new_file(file, table.schema) as writer:
                    writer.write(table)
        return pa.ipc.open_file(pa.memory_map(str(path))).read_all()

    @cached_property
    def _builder(self) -> Any:
        if self._is_offline:
            self._fetch_required_commit()  # keep the cached revision, so that all splits are from one commit
        return self._call_datasets(partial(find_builder, self._dataset, self._config, self._revision))

    def _fetch_required_commit(self) -> str:
        """Return the latest commit, with retries, after a cache miss."""
        if (commit := fetch_latest_commit(str(self._dataset), "dataset", is_required=True)) is None:
            raise self._build_error("the Hub cannot be reached")
        self._is_offline = False
        return commit

    def _call_datasets[R](self, function: Callable[[], R]) -> R:
        try:
            return call_with_hub_retries(function)
        except Exception as error:
            raise self._build_error(format_error(error.__cause__ or error)) from None

    def _build_error(self, cause: str) -> InputError:
        hint = "" if isinstance(self._dataset, Path) else "; to read a local copy, pass --data-dir"
        return InputError(f"cannot load {self._name}: {cause}{hint}")
