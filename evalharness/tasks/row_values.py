"""Converts and validates the per-row values that a task kind or an evaluator returns."""

from collections.abc import Mapping, Set, Sized
from itertools import chain
from typing import Any

import numpy as np

from evalharness.common.arrays import Array, to_object_array
from evalharness.common.errors import InputError

# A predictions file has one type per column, and per nesting level of a list. `bool` precedes its base class `int`.
_TYPE_DESCRIPTIONS: dict[Any, str] = {
    (bool, np.bool_): "a boolean",
    (int, float, np.integer, np.floating): "a number",
    str: "a string",
    (list, tuple): "a list",
    dict: "a dict",
}


def require_row_count(values: Any, name: str, row_count: int) -> None:
    """Raise `InputError` unless `values` is a sequence of `row_count` items."""
    if not isinstance(values, Sized) or isinstance(values, str | Mapping | Set) or getattr(values, "ndim", 1) == 0:
        raise InputError(f"'{name}' should be a list or an array, but has the type {type(values).__name__}")
    if len(values) != row_count:
        raise InputError(f"'{name}' has {len(values)} items for {row_count} rows; pass one item per row")


def convert_row_values(values: Any, name: str, ids: Array, allows_missing: bool = False) -> Array:
    """Return `values` as a 1-D array with one item for each of `ids`. Rows that are collections become lists."""
    require_row_count(values, name, len(ids))
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        if not allows_missing:
            _reject_nan(values, name, ids)
        return values
    rows = values.tolist() if hasattr(values, "tolist") else list(values)
    if not set(map(type, rows)) <= {str, list}:
        rows = list(map(_convert_row, rows))
    _validate_types(rows, name, ids, allows_missing)
    return np.array(rows) if all(isinstance(row, int | float) for row in rows) else to_object_array(rows)


def _convert_row(row: Any) -> Any:
    if isinstance(row, Set):  # sorted, because a set's order differs between processes
        return sorted(row, key=str)
    return list(row) if isinstance(row, tuple) else row.tolist() if hasattr(row, "tolist") else row


def _describe_type(value_type: type) -> str | None:
    return next((text for types, text in _TYPE_DESCRIPTIONS.items() if issubclass(value_type, types)), None)


def _validate_types(items: list[Any], name: str, ids: Array, allows_missing: bool) -> None:
    """Require one storable type among `items`, and among the items of nested lists. `ids` has each item's row id."""
    if allows_missing and type(None) in set(map(type, items)):
        items, ids = [item for item in items if item is not None], ids[[item is not None for item in items]]
    if not items:
        return
    expected = _describe_type(type(items[0]))
    if invalid_types := {cls for cls in set(map(type, items)) if not expected or _describe_type(cls) != expected}:
        index = next(index for index, item in enumerate(items) if type(item) in invalid_types)
        requirement = f"{expected}, like the first item" if expected else "a number, a string or a list"
        raise InputError(f"'{name}' has {items[index]!r:.80} in the row with id {ids[index]}; expected {requirement}")
    if isinstance(items[0], list | tuple):
        _validate_types(list(chain.from_iterable(items)), name, np.repeat(ids, list(map(len, items))), allows_missing)
    elif isinstance(items[0], int | float | np.number) and not allows_missing:
        _reject_nan(np.array(items, float), name, ids)


def _reject_nan(numbers: Array, name: str, ids: Array) -> None:
    if (is_nan := np.isnan(numbers)).any():
        raise InputError(f"'{name}' has NaN in the row with id {ids[is_nan.argmax()]}; expected a number")
