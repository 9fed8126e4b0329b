"""Deduplication of results, and display names for their models and run conditions."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import PurePath

from evalharness.common.digests import compute_digest
from evalharness.results.comparability import Dtypes
from evalharness.results.record import Result


def select_latest(results: Iterable[Result]) -> list[Result]:
    """Return the newest of `results` for each model, task, method, run conditions and data, oldest first."""
    latest_results = {}
    for result in sorted(results, key=lambda result: result.provenance.finished):
        model_digest, dataset_info = (
            compute_digest(result.model, result.provenance.source, result.provenance.settings),
            result.data,
        )
        latest_results[
            model_digest,
            result.task,
            result.method,
            format_conditions(result),
            dataset_info.fingerprint,
            dataset_info.further,
        ] = result
    return sorted(latest_results.values(), key=lambda result: result.provenance.finished)


def format_conditions(result: Result) -> str:
    dataset_info, seed, seed_count = result.data, result.provenance.seed, result.provenance.seeds
    limits = {"limit": dataset_info.limit, "training limit": dataset_info.train_limit}
    conditions = [f"{name} {limit:,}" for name, limit in limits.items() if limit]
    conditions.append(f"seeds {seed} to {seed + seed_count - 1}" if seed_count > 1 else f"seed {seed}")
    return ", ".join(conditions if dataset_info.usual_split else [*conditions, f"split {dataset_info.split}"])


def find_multi_dtype_models(results: Iterable[Result]) -> set[str]:
    """Return the names of the models that have `results` in several dtypes under one method."""
    variants = {(result.model, result.method, Dtypes.from_result(result).label) for result in results}
    dtype_counts = Counter((model, method) for model, method, _ in variants)
    return {model for (model, _), count in dtype_counts.items() if count > 1}


def get_row_names(results: list[Result], multi_dtype_models: Collection[str] = ()) -> list[str]:
    """Return each result's row name. Paths are shortened, and variants and `multi_dtype_models` get a suffix."""
    fields = {"source", "revision", "settings"}
    variants = [(result.model, compute_digest(result.provenance.model_dump(include=fields))[:6]) for result in results]
    variant_counts = Counter(model for model, _ in set(variants))
    dtypes = {variant: Dtypes.from_result(result).label for variant, result in zip(variants, results, strict=True)}
    dtype_counts = Counter((model, dtype) for (model, _), dtype in dtypes.items())
    suffixes = {
        (model, digest): dtype if dtype_counts[model, dtype] == 1 else digest
        for (model, digest), dtype in dtypes.items()
    }
    short_names = {model: _strip_directories(model) for model in variant_counts}
    name_counts = Counter(short_names.values())
    display_names = {model: name if name and name_counts[name] == 1 else model for model, name in short_names.items()}
    return [
        display_names[model]
        if variant_counts[model] == 1 and model not in multi_dtype_models
        else f"{display_names[model]} @{suffixes[model, digest]}"
        for model, digest in variants
    ]


def describe_models(results: list[Result]) -> list[str]:
    """Return a note for each model whose description, source or dtype adds information to its name."""
    results_by_name = dict(zip(get_row_names(results), results, strict=True))
    return [
        f"{name}: {text}" for name, result in sorted(results_by_name.items()) if (text := _describe_model(name, result))
    ]


def _describe_model(name: str, result: Result) -> str:
    provenance, dtype = result.provenance, Dtypes.from_result(result).label
    source = _strip_directories(provenance.source)
    if re.fullmatch(r"[0-9a-f]{40}", revision := provenance.revision or ""):  # a Hub commit hash
        source += f" at commit {revision[:7]}"
    is_informative = source not in name and (source != provenance.source or any(char in source for char in "/:."))
    dtype_note = "" if dtype == "float32" else f"run in {dtype}"
    return "; ".join(filter(None, [provenance.description, source if is_informative else "", dtype_note]))


def _strip_directories(model: str) -> str:
    return re.sub(r"^[./~][^,]*", lambda match: PurePath(match[0]).name, model)
