"""Seeded, stratified slices and folds that never split a unit."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from evalharness.common.arrays import Array, find_distinct
from evalharness.tasks.examples import Examples

_QUANTILE_COUNT = 10  # strata of continuous labels


class Sampler(NamedTuple):
    limit: int | None
    seed: int
    keeps_units: bool = True
    order: Literal["split", "shuffled", "first"] = "split"  # "first" selects the first rows instead of a random sample


def sample_rows(examples: Examples, sampler: Sampler, by_content: bool) -> Array:
    """Return row indices. With `by_content`, the sample depends on neither the row order nor the choice order."""
    if sampler.order == "first" or sampler.limit is None:
        return np.arange(len(examples))[: sampler.limit]
    is_shuffled, order = sampler.order == "shuffled", np.arange(len(examples))
    if by_content:
        examples = examples.select_rows(order := examples.content_order)
        examples = examples if is_shuffled else drop_choice_labels(examples)
    if not sampler.keeps_units:
        examples = replace(examples, units=np.arange(len(examples))[:, None])
    indices = order[slice_rows(examples, sampler.limit, sampler.seed)]
    return np.random.RandomState(sampler.seed).permutation(indices) if is_shuffled else np.sort(indices)


def slice_rows(examples: Examples, limit: int | None, seed: int) -> Array:
    """Return about `limit` sorted row indices. For one `seed`, a larger slice contains a smaller one."""
    if limit is None or limit >= len(examples):
        return np.arange(len(examples))
    groups = _get_group_indices(examples)
    strata, ranks, jitter = _shuffle_groups(examples.labels, groups, seed)
    # Distribute each stratum evenly over [0, 1), so that any prefix of `order` is stratified.
    order = np.argsort((ranks + jitter) / np.bincount(strata)[strata], kind="stable")
    group_count = np.searchsorted(np.cumsum(np.bincount(groups)[order]), limit) + 1
    return np.flatnonzero(np.isin(groups, order[:group_count]))


def assign_folds(examples: Examples, fold_count: int, seed: int) -> Array:
    """Return each row's fold index. Duplicates share a fold, as do the rows of a unit."""
    groups = _merge_groupings(_get_group_indices(examples), find_distinct(examples.text_keys)[1])
    strata, ranks, _ = _shuffle_groups(drop_choice_labels(examples).labels, groups, seed)
    return (np.lexsort((ranks, strata)).argsort() % fold_count)[groups]


def merge_duplicate_units(examples: Examples) -> Examples:
    """Merge the units of duplicate rows, which are not independent. Other units keep their indices."""
    key_indices = find_distinct(examples.text_keys)[1]
    if key_indices.max() + 1 == len(examples):
        return examples
    groups = _merge_groupings(_get_group_indices(examples), key_indices)
    min_units = np.full(groups.max() + 1, examples.units.max())
    np.minimum.at(min_units, groups, examples.units[:, 0])
    return replace(examples, units=min_units[groups][:, None])


def drop_choice_labels(examples: Examples) -> Examples:
    """Set the labels of multiple-choice `examples` to zero, so that rows are not stratified by choice index."""
    return examples if examples.choices is None else replace(examples, labels=np.zeros_like(examples.labels))


def _merge_groupings(first_groups: Array, second_groups: Array) -> Array:
    """Return the finest grouping that splits no group of `first_groups` or `second_groups`."""
    from scipy.sparse import coo_array, csgraph

    row_count = len(first_groups)
    edges = coo_array(
        (np.ones(row_count), (first_groups, row_count + second_groups)), shape=(2 * row_count, 2 * row_count)
    )
    return np.unique(csgraph.connected_components(edges, directed=False)[1][first_groups], return_inverse=True)[1]


def _get_group_indices(examples: Examples) -> Array:
    is_pooled = examples.units.shape[1] > 1
    return np.arange(len(examples)) if is_pooled else np.unique(examples.units[:, 0], return_inverse=True)[1]


def _shuffle_groups(labels: Array, groups: Array, seed: int) -> tuple[Array, Array, Array]:
    """Return each group's stratum, its random rank within the stratum, and a random number in [0, 1)."""
    if labels.dtype.kind == "f":
        labels = np.searchsorted(np.quantile(labels, np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT), labels)
    first_row_indices = np.unique(groups, return_index=True)[1]
    min_labels, max_labels = labels[first_row_indices], labels[first_row_indices]
    np.minimum.at(min_labels, groups, labels)
    np.maximum.at(max_labels, groups, labels)
    strata = np.unique(np.column_stack([min_labels, max_labels]), axis=0, return_inverse=True)[1]
    # Drawn per row, so that translations of one split get the same slice. RandomState's stream, unlike Generator's,
    # is the same in every NumPy release.
    priorities, jitter = np.random.RandomState(seed).random((len(labels), 2))[first_row_indices].T
    stratum_sizes = np.bincount(strata)
    return (
        strata,
        np.lexsort((priorities, strata)).argsort() - (np.cumsum(stratum_sizes) - stratum_sizes)[strata],
        jitter,
    )
