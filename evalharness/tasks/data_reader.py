"""Locates datasets and reads their splits. Each source is opened once per run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from evalharness.common import progress
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError
from evalharness.common.files import require_path
from evalharness.common.tables.types import Columns
from evalharness.tasks.column_names import find_column
from evalharness.tasks.examples import Examples
from evalharness.tasks.sampling import merge_duplicate_units
from evalharness.tasks.sources import gensim_files
from evalharness.tasks.sources.base import ColumnSource, FileSource
from evalharness.tasks.sources.hub import HubSource, get_dataset_revision
from evalharness.tasks.spec import TaskSpec, is_file_path
from evalharness.tasks.split_table import SplitTable

_MAX_LISTED_NAMES = 10


class DataReader:
    def __init__(self, data_directory: str | Path | None) -> None:
        data_directory = data_directory or os.environ.get("EVALHARNESS_DATA")
        self.data_directory = require_path(data_directory).resolve() if data_directory else None
        self._sources: dict[str, ColumnSource] = {}
        self._get_revision = cache(get_dataset_revision)  # one request per dataset, not one per config
        self._log_once = cache(progress.log_message)

    def locate_dataset(self, dataset: str) -> str | Path:
        """Return the directory of `dataset`, or its Hub id."""
        if self.data_directory is None and not Path(dataset).is_absolute():
            return dataset
        directory = (self.data_directory or Path()) / dataset
        if not directory.is_dir():
            hint = "" if Path(dataset).is_absolute() else "; --data-dir must contain datasets as <org>/<name>"
            raise InputError(f"{directory}: no such dataset directory{hint}")
        return directory

    def open_source(
        self,
        dataset: str,
        config: str | None,
        train_file: str | None = None,
        encoding: str | None = None,
        column_names: Sequence[str] = (),
        sheet: str | None = None,
        has_label: bool = True,
    ) -> ColumnSource:
        """Open a file, a directory or a Hub dataset. `column_names` identify a file's header row."""
        is_file = is_file_path(dataset)
        is_positional = is_file and all(map(str.isdecimal, column_names or "-"))
        cache_key = compute_digest(dataset, config, train_file, encoding, sheet, is_positional)
        if cache_key not in self._sources and is_file:
            train_path = Path(train_file) if train_file else None
            self._sources[cache_key] = FileSource(Path(dataset), train_path, encoding, column_names, sheet, has_label)
        elif cache_key not in self._sources:
            location = self.locate_dataset(dataset)
            self._sources[cache_key] = HubSource(location, config, self._get_revision(location))
        return self._sources[cache_key]

    def read_examples(
        self, spec: TaskSpec, config: str | None, split: str, build_examples: Callable[[SplitTable], Examples]
    ) -> Examples:
        """Read the columns of `split`, and add its location to any error from `build_examples`."""
        if files := spec.gensim:
            require_only_split(spec, split)
            background = gensim_files.read_lines(files.background, files.encoding) if files.background else []
            examples = build_examples(SplitTable(spec, gensim_files.read_columns(files)))
            return merge_inferred_units(spec, replace(examples, background=background or examples.background))

        source_names = {name: spec.column_names.get(name, name) for name in spec.columns}
        source = self.open_source(
            str(spec.dataset), config, spec.train_dataset, spec.encoding, list(source_names.values()), spec.sheet
        )

        def read_columns(split_name: str) -> Columns:
            return {name: source.read_column(split_name, source_name) for name, source_name in source_names.items()}

        other_splits = {spec.split_names.get(name, name) for name in (spec.split, spec.training_split)} - {split}
        table = SplitTable(
            spec,
            read_columns(split),
            source.get_class_names(split, source_names[spec.label]) if spec.label in source_names else None,
            bool(source.is_text or spec.label_map or spec.inferred),
            (read_columns(name) for name in sorted(other_splits) if name in source.splits),
        )
        try:
            if not any(table.columns.values()):
                raise InputError("the table has no rows")
            examples = build_examples(table)
        except InputError as error:
            location = source.paths[split] if isinstance(source, FileSource) else f"{spec.name}, split '{split}'"
            raise InputError(f"{location}, {error}") from None
        if isinstance(source, FileSource):
            self._log_once(_describe_file(spec, source, split, examples))
        return merge_inferred_units(spec, examples)


def merge_inferred_units(spec: TaskSpec, examples: Examples) -> Examples:
    return merge_duplicate_units(examples) if spec.inferred else examples


def require_only_split(spec: TaskSpec, split: str) -> None:
    if split != spec.split:
        raise InputError(f"{spec.name} has no split '{split}', only '{spec.split}'")


def _describe_file(spec: TaskSpec, source: FileSource, split: str, examples: Examples) -> str:
    column_names = source.get_column_names(split)
    used_names = [find_column(column_names, spec.column_names.get(name, name)) for name in spec.columns]
    class_names = [spec.class_names[label] for label in np.unique(examples.labels) if spec.class_names and label >= 0]
    names_by_heading: dict[str, Sequence[str | None]] = {
        f"{len(examples):,} rows of ": used_names,
        f"{len(class_names)} classes: ": class_names,
        "not used: ": [name for name in column_names if name not in used_names],
    }
    sections = [
        heading + ", ".join(map(repr, items[:_MAX_LISTED_NAMES])) + "…" * (len(items) > _MAX_LISTED_NAMES)
        for heading, items in names_by_heading.items()
        if items
    ]
    return f"Read {source.paths[split].name} ({source.tables[split].format_description}): {'; '.join(sections)}"
