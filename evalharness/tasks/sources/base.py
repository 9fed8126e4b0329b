"""The interface of a source of columns, and its implementation for a user's files."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.tables.column_names import count_known_names, normalize_column_name
from evalharness.common.tables.data_files import detect_format, read_table
from evalharness.common.tables.text_tables import has_text_name
from evalharness.tasks.column_names import find_column


class ColumnSource(ABC):
    is_text: bool  # cells are untyped user input, which needs parsing

    @property
    @abstractmethod
    def splits(self) -> Collection[str]: ...

    @abstractmethod
    def describe_location(self, split: str) -> str:
        """Return the path or name that identifies `split` in an error message."""

    @abstractmethod
    def get_column_names(self, split: str) -> list[str]: ...

    @abstractmethod
    def read_column(self, split: str, name: str) -> list[Any]: ...

    @abstractmethod
    def get_class_names(self, split: str, name: str) -> list[str] | None: ...

    def resolve_column_name(self, split: str, name: str) -> str:
        column_names = self.get_column_names(split)
        if (column_name := find_column(column_names, name)) is None:
            raise InputError(
                f"{self.describe_location(split)}: {build_unknown_name_error('column', name, column_names)}"
            )
        return column_name


class FileSource(ColumnSource):
    """`test_path` as the split "test", and `train_path` as "train". `column_names` identify the header row."""

    is_text = True

    def __init__(
        self,
        test_path: Path,
        train_path: Path | None = None,
        encoding: str | None = None,
        column_names: Sequence[str] = (),
        sheet: str | None = None,
        has_label: bool = True,
    ) -> None:
        normalized_names = {normalize_column_name(name) for name in column_names if not name.isdecimal()}

        def is_header(cells: Sequence[Any]) -> bool:
            if normalized_names:
                return normalized_names <= set(map(normalize_column_name, cells))
            return count_known_names(cells) >= 2 if has_label else has_text_name(cells)

        self.paths = {"test": test_path} | ({"train": train_path} if train_path else {})
        if sheet and ".xlsx" not in map(detect_format, self.paths.values()):
            raise InputError(f"--sheet requires an xlsx workbook, which {test_path} is not")
        is_positional = bool(column_names) and not normalized_names
        self.tables = {
            split: read_table(path, encoding, is_header, is_positional, sheet) for split, path in self.paths.items()
        }

    @property
    def splits(self) -> Collection[str]:
        return self.tables

    def get_column_names(self, split: str) -> list[str]:
        if split not in self.tables:
            raise InputError(f"{self.paths['test']} is a file, so it has no split '{split}'")
        return list(self.tables[split].columns)

    def describe_location(self, split: str) -> str:
        return str(self.paths[split])

    def read_column(self, split: str, name: str) -> list[Any]:
        column_name = self.resolve_column_name(split, name)
        return self.tables[split].columns[column_name]

    def get_class_names(self, split: str, name: str) -> list[str] | None:
        column_name = self.resolve_column_name(split, name)
        return self.tables[split].classes.get(column_name)
