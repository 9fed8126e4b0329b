"""Resolve a column that a user refers to by name or position."""

from collections.abc import Sequence

from evalharness.common.errors import InputError
from evalharness.common.tables.column_names import normalize_column_name


def find_column(column_names: Sequence[str], reference: str) -> str | None:
    """Return the item of `column_names` that equals `reference` after normalisation, or is at that position, from 1."""
    matches = [name for name in column_names if normalize_column_name(name) == normalize_column_name(reference)]
    if len({name.strip() for name in matches}) < len(matches) or (len(matches) > 1 and reference not in matches):
        raise InputError(f"{len(matches)} columns are named '{reference.strip()}'; select one by its position")
    if matches:
        return reference if reference in matches else matches[0]
    return (
        column_names[int(reference) - 1] if reference.isdecimal() and 0 < int(reference) <= len(column_names) else None
    )
