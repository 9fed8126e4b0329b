"""A user's data file or Hub dataset, from which a task kind infers the keys of a task."""

import re
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from evalharness.common.errors import InputError
from evalharness.common.tables.data_files import detect_format
from evalharness.tasks.column_inference import OwnData, find_columns
from evalharness.tasks.data_reader import DataReader
from evalharness.tasks.labels import clean_labels, read_labels, validate_label_map_keys
from evalharness.tasks.sources.base import ColumnSource

_SPLIT_NAMES = ("validation", "dev", "val", "test", "train", "data")  # in order of preference for scoring


class InferredSuite(NamedTuple):
    title: str
    tasks: dict[str, dict[str, Any]]  # the YAML keys of each task, without `kind`


class UserDataset:
    """The data that `options` names. Its attributes are read on first use."""

    def __init__(self, options: OwnData, reader: DataReader, has_label: bool = True) -> None:
        self._has_label = has_label
        self.options, self.reader, path = options, reader, options.path
        self.is_file = bool(detect_format(path)) or Path(path).expanduser().is_file()
        self.location, _, self.config = (path, "", "") if self.is_file else path.partition(":")
        if options.train and not self.is_file:
            raise InputError(f"--train requires a data file, which '{path}' is not")
        if options.sheet and not self.is_file:
            raise InputError(f"--sheet requires an xlsx workbook, which '{path}' is not")
        self.is_local = self.is_file or Path(self.location).expanduser().is_dir()
        if self.is_local:
            self.location = str(Path(self.location).expanduser().absolute())
        self.description = " and ".join(filter(None, [options.train, path]))
        self._train_path = options.train and str(Path(options.train).expanduser().absolute())

    @cached_property
    def source(self) -> ColumnSource:
        options = self.options
        column_names = [*options.text, *options.choices, *filter(None, [options.label])]
        arguments = self._train_path, options.encoding, column_names, options.sheet, self._has_label
        return self.reader.open_source(self.location, self.config or None, *arguments)

    @cached_property
    def _sorted_splits(self) -> list[str]:
        ranks = {name: rank for rank, name in enumerate(_SPLIT_NAMES)}
        return sorted(self.source.splits, key=lambda name: ranks.get(name, ranks["train"] - 0.5))

    @property
    def column_names(self) -> list[str]:
        return self.source.get_column_names(self._sorted_splits[0])

    @cached_property
    def columns(self) -> dict[str, str]:
        """The dataset's name for each column that the task reads: `text1`, `text2`, `label`, `choice1` and so on."""
        read_column = partial(self.source.read_column, self._sorted_splits[0])
        return find_columns(self.options, self.column_names, read_column, self._has_label)

    @cached_property
    def splits(self) -> list[str]:
        """The training split and the scored split, or the only split."""
        candidates = self._sorted_splits
        if "label" in self.columns and not self.is_file:
            candidates = list(filter(self._has_labels, candidates)) or candidates
        return list(dict.fromkeys(["train" if "train" in self.source.splits else candidates[0], candidates[0]]))

    def _has_labels(self, split: str) -> bool:
        return any(value not in (None, -1, "") for value in self.source.read_column(split, self.columns["label"]))

    @property
    def text_columns(self) -> list[str]:
        return [name for name in self.columns if name.startswith("text")]

    @property
    def text_template(self) -> str:
        return "\n".join(f"{{{name}}}" for name in self.text_columns)

    @cached_property
    def raw_labels(self) -> list[tuple[list[Any], list[str] | None]]:
        """For each of `splits`, the label column and the class names that the dataset declares."""
        name = self.columns["label"]
        return [
            (self.source.read_column(split, name), self.source.get_class_names(split, name)) for split in self.splits
        ]

    @cached_property
    def labels(self) -> list[list[str]]:
        """For each of `splits`, the labels that are not blank, after the label map."""
        label_map = self.options.label_map
        try:
            if label_map:
                labels = [label for column in self.raw_labels for label in clean_labels(*column)]
                validate_label_map_keys(label_map, labels, require_all=True)
            return [list(filter(None, read_labels(*column, label_map))) for column in self.raw_labels]
        except InputError as error:
            raise InputError(f"{self.description}: {error}") from None

    def describe_label_column(self) -> str:
        return f"{self.description}: the column '{self.columns['label']}'"

    def build_suite(self, **task_keys: Any) -> InferredSuite:
        """Return a suite of one task that reads `columns`, where `task_keys` override the inferred keys."""
        options, path = self.options, Path(self.options.path)  # unresolved: an absolute path differs between checkouts
        inferred_keys = options.model_dump(include={"encoding", "sheet", "label_map"}) | {
            "dataset": self.location,
            "config": self.config or None,
            "train_dataset": self._train_path,
            "inferred": True,
            "split": self.splits[-1],
            "train_split": self.splits[0],
            "column_names": self.columns,
            "texts": self.text_columns,
            "unit": self.text_template,  # duplicates of a text are one unit
        }
        stem = re.sub(r"(?i)\.\w+(\.(gz|bz2|zip))?$", "", path.name) if self.is_file else Path(self.location).name
        title = f"{path.parent.name if stem.lower() in _SPLIT_NAMES else ''} {stem} {self.config} {options.sheet or ''}"
        label = self.columns.get("label", "answers" if self._has_label else str(options.kind))
        return InferredSuite(
            title, {"label" if label.isdecimal() else slugify_name(label).lower(): inferred_keys | task_keys}
        )


def slugify_name(text: str) -> str:
    return "-".join(re.findall(r"\w+", text)) or "data"
