"""The columns of one split, from which a task kind builds validated examples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from types import MappingProxyType, UnionType
from typing import Any, Self

import numpy as np

from evalharness.common import size_limits
from evalharness.common.arrays import Array, find_distinct
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.tables.types import Columns
from evalharness.tasks.examples import ROW_FIELDS, Examples
from evalharness.tasks.labels import clean_labels, read_labels, validate_label_map_keys
from evalharness.tasks.row_values import convert_row_values, require_row_count
from evalharness.tasks.spec import TaskSpec
from evalharness.tasks.templates import get_template_fields
from evalharness.tasks.value_parsing import convert_to_text

NO_LABEL = -1  # the Hub's marker for a withheld label
type Converters = Mapping[str | None, Callable[[Any], Any]]


@dataclass(frozen=True)
class SplitTable:
    """The columns of one split.

    Attributes:
        spec: The task.
        columns: The values of each of `spec.columns`: the texts, `unit`, `id`, prompt fields and `spec.kind_columns`.
        class_names: The names that the dataset declares for the label column's integers.
        needs_parsing: True if the values are raw user input, in which a number may be a string, or a text a number.
        other_splits: The columns of the task's other splits, read on iteration.
    """

    spec: TaskSpec
    columns: Columns
    class_names: list[str] | None = None
    needs_parsing: bool = False
    other_splits: Iterable[Columns] = ()

    def build_examples(
        self, labels: Array | Sequence[float], has_label: Array | Sequence[bool] | None = None, **attributes: Any
    ) -> Examples:
        """Combine targets with the task's texts, units, ids and prompt fields. Lists are converted to arrays.

        Args:
            labels: One number per row. If the targets are not numbers, pass zeros, and the targets as `answers`.
            has_label: A mask of the labelled rows; by default, all. Unlabelled rows are dropped, unless all are.
            **attributes: Further attributes of `Examples`.

        Returns:
            The examples.

        Raises:
            InputError: A value has the wrong type, or an argument does not have one item per row.
        """
        spec, row_count = self.spec, len(self.texts[0])
        ids = np.array(self._read_typed(spec.id, str | int | float, "one id")) if spec.id else np.arange(row_count)
        has_label = np.ones(row_count, bool) if has_label is None else convert_row_values(has_label, "has_label", ids)
        if has_label.dtype != bool:
            raise InputError(f"'has_label' should contain booleans, but its dtype is {has_label.dtype}")
        labels = convert_row_values(labels, "labels", ids, allows_missing=not has_label.all())
        if labels.dtype == object:
            raise InputError("'labels' should contain one number per row; pass other targets as 'answers'")
        for name, values in attributes.items():
            if name in ROW_FIELDS and values is not None:
                require_row_count(values, name, row_count)
                is_spans = name == "spans"
                attributes[name] = np.asarray(values) if is_spans else convert_row_values(values, name, ids, True)
        if spec.pooled_texts:
            units = find_distinct(self.texts[0] + self.texts[1])[1].reshape(2, -1).T
        else:
            unit_keys = spec.unit and (self.columns.get(spec.unit) or self.read_texts(spec.unit))
            units = (find_distinct(unit_keys)[1] if unit_keys else np.arange(row_count) // spec.unit_rows)[:, None]
        fields = {name: self._read_typed(name, str | int | float, "text or a number") for name in spec.field_columns}
        label_count = int(has_label.sum())
        examples = Examples(ids, self.texts, labels, units, row_count, label_count > 0, fields=fields, **attributes)
        if label_count in (0, row_count):
            return examples
        examples = examples.select_rows(np.flatnonzero(has_label))
        return replace(examples, available_count=label_count, dropped_count=row_count - label_count)

    def convert_cells(self, converters: Converters = MappingProxyType({})) -> Self:
        # A spreadsheet stores a text as a number or a date if it resembles one.
        if not self.needs_parsing:
            return self
        if self.spec.label in self.spec.kind_columns:  # the task kind parses the label column
            converters = {self.spec.label: lambda value: value, **converters}
        columns = {
            name: list(map(converters.get(name, convert_to_text), values)) for name, values in self.columns.items()
        }
        return replace(self, columns=columns)

    def set_labels(self, values: list[Any]) -> None:
        # A task's `unit` or `id` may name the label column, and then gets the parsed values.
        self.columns[self.spec.label] = values

    def parse_labels(self, known_labels: Iterable[str] = ()) -> list[str | None]:
        self.validate_label_map(self.class_names)
        return read_labels(self.columns[self.spec.label], self.class_names, self.spec.label_map, known_labels)

    def validate_label_map(self, class_names: Sequence[str] | None) -> None:
        spec = self.spec
        if spec.label_map and not spec.inferred and any(labels := clean_labels(self.columns[spec.label], class_names)):
            validate_label_map_keys(spec.label_map, labels, require_all=False)  # a split may omit a rare label

    @cached_property
    def texts(self) -> list[list[str]]:
        return list(map(self.read_texts, self.spec.texts))

    def read_texts(self, column_or_template: str) -> list[str]:
        """Read a column of strings.

        Args:
            column_or_template: One of `spec.columns`, or a template such as "{title}: {body}".

        Returns:
            One string per row.

        Raises:
            InputError: The column is not in `spec.columns`, or a cell is not a string.
        """
        if field_names := get_template_fields(column_or_template):
            rows = zip(*map(self.read_texts, field_names), strict=True)
            return [column_or_template.format_map(dict(zip(field_names, row, strict=True))) for row in rows]
        texts = self._read_typed(column_or_template, str, "text")
        size_limits.TEXT.validate_size(max(map(len, texts), default=0), "one of its texts")
        return texts

    def read_text_lists(self, column_name: str) -> list[list[str]]:
        """Read a column of lists of strings.

        Args:
            column_name: One of `spec.columns`.

        Returns:
            One list per row.

        Raises:
            InputError: The column is not in `spec.columns`, or a cell is not a list of strings.
        """
        text_lists = self._read_typed(column_name, list, "a list of texts")
        if not set(map(type, chain.from_iterable(text_lists))) <= {str}:
            rule = f"{self._quote_column(column_name)} should be a list of texts"
            validate_rows(text_lists, lambda items: all(isinstance(item, str) for item in items), rule)
        return text_lists

    def _read_typed(self, column_name: str, value_type: type | UnionType, description: str) -> list[Any]:
        if column_name not in self.columns:
            hint = f"The task reads {', '.join(self.columns)}; add other columns to the spec's 'kind_columns'"
            raise build_unknown_name_error("column", str(column_name), self.columns, hint)
        values = self.columns[column_name]
        if not all(issubclass(cell_type, value_type) for cell_type in set(map(type, values))):  # the fast check
            rule = f"{self._quote_column(column_name)} should be {description}"
            validate_rows(values, lambda value: isinstance(value, value_type), rule)
        return values

    def _quote_column(self, column_name: str) -> str:
        return f"'{self.spec.column_names.get(column_name, column_name)}'"


def validate_rows(values: list[Any], is_valid: Callable[[Any], object], rule: str) -> list[Any]:
    for row_number, value in enumerate(values, 1):
        if not is_valid(value):
            raise InputError(f"row {row_number}: {rule}, but is {repr(value)[:80]}")
    return values
