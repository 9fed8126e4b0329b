"""The examples on which one set of predictions is better than another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalharness.kinds.registry import KINDS
from evalharness.reports.example_scores import Columns, compute_quality_differences
from evalharness.reports.markdown import escape_markdown, render_table
from evalharness.results.record import Result

_MAX_LISTED_VALUES = 5  # answers or documents per cell


@dataclass(frozen=True)
class PredictionDiff:
    """An example on which two predictions differ in quality.

    Attributes:
        id: Identifier of the example.
        text: Start of the example's text.
        label: Reference answer of the example.
        first: Prediction of the first model or the baseline; a list if several tie.
        second: Prediction of the second model or the candidate.
        first_is_better: Whether `first` has the higher quality.
    """

    id: Any
    text: str
    label: Any
    first: Any
    second: Any
    first_is_better: bool


def find_prediction_diffs(result: Result, table: Columns, first: Columns, second: Columns) -> list[PredictionDiff]:
    """Return the examples on which `first` and `second` differ in quality, largest difference first.

    `table` has the columns "id", "text" and "label"; `first` and `second` have "prediction" and optionally "tied".
    """
    if result.data.kind not in KINDS:  # the kind's plug-in is not installed
        return []
    labels, class_names = table["label"], result.data.labels
    differences = compute_quality_differences(result, labels, first, second)
    row_indices = np.flatnonzero(differences)

    def decode_label(value: Any) -> Any:
        if class_names and isinstance(value, list):
            return list(map(decode_label, value))
        is_class_index = class_names and isinstance(value, int) and -1 <= value < len(class_names)
        return [*class_names, ""][value] if is_class_index else value  # -1, for no answer, selects ""

    def get_prediction(columns: Columns, index: int) -> Any:
        tied_values = columns["tied"][index] if "tied" in columns else None
        return list(map(decode_label, tied_values)) if tied_values else decode_label(columns["prediction"][index])

    diffs = []
    for index in row_indices[np.argsort(-np.abs(differences[row_indices]), kind="stable")].tolist():
        example = table["id"][index], table["text"][index], decode_label(labels[index])
        predictions = get_prediction(first, index), get_prediction(second, index)
        diffs.append(PredictionDiff(*example, *predictions, bool(differences[index] > 0)))
    return diffs


def render_prediction_diffs(diffs: Sequence[PredictionDiff], first_name: str, second_name: str) -> str:
    rows = [list(map(_format_cell, (diff.id, diff.text, diff.label, diff.first, diff.second))) for diff in diffs]
    header = ["Id", "Text", "Label", escape_markdown(first_name), escape_markdown(second_name)]
    return render_table(header, rows, left_column_count=5)


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        items = dict.fromkeys(str(item.get("id", item) if isinstance(item, dict) else item) for item in value)
        value = " / ".join(list(items)[:_MAX_LISTED_VALUES])
    return escape_markdown(f"{value:.3g}" if isinstance(value, float) else str(value) or "(no answer)")
