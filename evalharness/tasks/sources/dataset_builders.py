"""Finds a dataset's config through `datasets`, and converts one split at a time to an Arrow table."""

import copy
import json
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from evalharness.common.hub import TransientHubError

_MAX_COLUMN_COUNT = 1000
_CLASS_NAMES_KEY = b"class_names"
_CACHE_BUILDER = "cache"  # serves previously converted data, whenever a request to the Hub fails


class DatasetIndex(NamedTuple):
    config_name: str
    config_names: list[str]  # every config of the repository
    splits: list[str]
    is_text: bool


def find_builder(dataset: str | Path, config: str | None, revision: str | None) -> Any:
    """Return the builder of `config`. If `revision` is None, only the `datasets` cache is searched."""
    with _configure_datasets(is_offline=revision is None) as datasets, ExitStack() as stack:
        options = {"revision": revision or None}
        if isinstance(dataset, Path):  # the `datasets` cache is keyed by mtime, which copies and image builds preserve
            options = {"cache_dir": stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))}
        try:
            builder = datasets.load_dataset_builder(str(dataset), config, **options)
            qrels_config = _find_qrels_config(config, builder.builder_configs)
        except ValueError:
            qrels_config = _find_qrels_config(config, datasets.get_dataset_config_names(str(dataset), **options))
            if not qrels_config:
                raise
        if qrels_config:
            builder = datasets.load_dataset_builder(str(dataset), qrels_config, **options)
    if builder.name == _CACHE_BUILDER and (revision or builder.info.builder_name == "csv"):
        # The cached copy may be from another commit, or parsed without the CSV options of `build_table`.
        raise TransientHubError("a request to the Hub failed")
    return builder


def _find_qrels_config(config: str | None, config_names: Collection[str]) -> str | None:
    """In mteb's layout, the default config is named "qrels", and a subset's "SUBSET-qrels"."""
    name = "qrels" if config in (None, "default") else f"{config}-qrels"
    return name if name in config_names and (config or "default") not in config_names else None


def build_index(builder: Any) -> DatasetIndex:
    splits = builder.info.splits if builder.name == _CACHE_BUILDER else builder.config.data_files
    return DatasetIndex(
        builder.config.name, list(builder.builder_configs), list(map(str, splits)), builder.name == "csv"
    )


def build_table(builder: Any, split: str, scratch_directory: str) -> Any:
    """Download and convert only `split`. The table is memory-mapped from `scratch_directory`."""
    with _configure_datasets(is_offline=builder.name == _CACHE_BUILDER) as datasets:
        if builder.name == _CACHE_BUILDER:
            builder.download_and_prepare()
        else:
            builder = _restrict_to_split(builder, split)
            _prepare_builder(builder, scratch_directory, datasets)
        dataset = builder.as_dataset(split)
    features = dataset.features.flatten()
    class_names = {name: feature.names for name, feature in features.items() if hasattr(feature, "names")}
    return dataset.data.table.flatten().replace_schema_metadata({_CLASS_NAMES_KEY: json.dumps(class_names)})


def get_class_names(table: Any) -> dict[str, list[str]]:
    """Return the names that each label column's integers denote, in a table from `build_table`."""
    return json.loads(table.schema.metadata[_CLASS_NAMES_KEY])


def _restrict_to_split(original: Any, split: str) -> Any:
    builder = copy.copy(original)
    builder.config, builder.info = copy.deepcopy(original.config), copy.deepcopy(original.info)
    data_files, kept_splits = builder.config.data_files, {split}
    if builder.name == "json" and not builder.info.features:
        kept_splits.add(str(next(iter(data_files))))  # the first split defines the schema, including the label
    for name in [name for name in data_files if str(name) not in kept_splits]:
        del data_files[name]
    for name in [name for name in builder.info.splits or () if name not in kept_splits]:
        del builder.info.splits[name]  # the other splits are still checked against their declared row counts
    if builder.name == "csv":
        # By default, pandas reads "NA" as missing and "007" as 7, and shifts the columns of rows that are too long.
        config = builder.config
        config.keep_default_na, config.na_values, config.index_col = False, [""], False
        if not builder.info.features:
            config.converters = dict.fromkeys(range(_MAX_COLUMN_COUNT), str)
    return builder


def _prepare_builder(builder: Any, scratch_directory: str, datasets: Any) -> None:
    from pandas.errors import ParserWarning

    # Downloads still go to the Hub cache. Only extracted archives go to `cache_dir`.
    download_config = datasets.DownloadConfig(cache_dir=scratch_directory, use_etag=False)
    with warnings.catch_warnings(action="error", category=ParserWarning):
        builder.download_and_prepare(str(Path(scratch_directory, "arrow")), download_config)


@contextmanager
def _configure_datasets(is_offline: bool) -> Iterator[Any]:
    import datasets

    verbosity, had_progress_bars = datasets.logging.get_verbosity(), datasets.is_progress_bar_enabled()
    was_offline = datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = was_offline or is_offline
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    datasets.disable_progress_bars()
    try:
        yield datasets
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
        datasets.logging.set_verbosity(verbosity)
        if had_progress_bars:
            datasets.enable_progress_bars()
