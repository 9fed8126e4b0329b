"""The rows of one split, in the form that evaluators use."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import xxhash

from evalharness.common.arrays import Array, to_object_array
from evalharness.common.digests import compute_digest
from evalharness.tasks.duplicates import normalize_text
from evalharness.tasks.row_values import require_row_count

ROW_FIELDS = ("ids", "labels", "units", "spans", "choices", "choice_names", "answers")  # baselines hash this order


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows of one split. `len` returns the row count.

    Attributes:
        ids: Each row's id.
        texts: One list per text column.
        labels: One number per row, by which slices and folds are stratified. The target, unless `answers` is set.
        units: Each row's resampling unit, as (rows, 1), or as (rows, 2) for pairs from a common pool of texts.
        available_count: The number of rows in the full split.
        is_labelled: False if the split's labels are withheld.
        spans: The text column, start and end of each marked span, or of the first answer, as (rows, spans, 3).
        choices: A list of texts for each row.
        choice_names: The choices before they were inserted into a cloze sentence.
        answers: Each row's target, if it is not a number: a string, or a list such as the accepted answers.
        fields: The columns that prompts and submission files use.
        background: Unlabelled texts that the dataset includes, such as a retrieval corpus.
        background_ids: An id for each background text.
        row_indices: Each row's index in the full split.
        dropped_count: The number of rows that were dropped for having no label.
        withheld_count: The number of training rows that were dropped as duplicates of scored rows.
    """

    ids: Array
    texts: list[list[str]]
    labels: Array
    units: Array
    available_count: int
    is_labelled: bool = True
    spans: Array | None = None
    choices: Array | None = None
    choice_names: Array | None = None
    answers: Array | None = None
    fields: dict[str, list[Any]] = field(default_factory=dict)
    background: list[str] = field(default_factory=list)
    background_ids: list[str] = field(default_factory=list)
    row_indices: Array | None = None
    dropped_count: int = 0
    withheld_count: int = 0

    def __post_init__(self) -> None:
        for name, values in [*((name, getattr(self, name)) for name in ROW_FIELDS), *product(["texts"], self.texts)]:
            if values is not None:
                require_row_count(values, name, len(self.ids))

    def __len__(self) -> int:
        return len(self.ids)

    def select_rows(self, indices: Array) -> Self:
        """Select a subset, such as held-out training rows.

        Args:
            indices: An array of row indices.

        Returns:
            The examples at `indices`.
        """

        def select_items(column: list[Any]) -> list[Any]:
            return list(map(column.__getitem__, indices.tolist()))

        field_names = (*ROW_FIELDS, "row_indices")
        arrays = {name: array[indices] for name in field_names if (array := getattr(self, name)) is not None}
        fields = {name: select_items(column) for name, column in self.fields.items()}
        subset = replace(self, texts=list(map(select_items, self.texts)), fields=fields, **arrays)
        if "text_keys" in vars(self):  # so that each fold does not normalise the texts again
            vars(subset)["text_keys"] = select_items(self.text_keys)
        return subset

    @property
    def all_texts(self) -> list[str]:
        """The texts of every column, then the choices."""
        text_lists = self.texts if self.choices is None else [*self.texts, *self.choices]
        return [text for texts in text_lists for text in texts]

    @property
    def targets(self) -> Array:
        """The values that predictions are scored against."""
        return self.labels if self.answers is None else self.answers

    @property
    def input_spans(self) -> Array | None:
        return self.spans if self.answers is None else None  # an answer's span is a target

    def convert_choice_indices(self, indices: Array) -> Array:
        # The prediction for a choice is its text if the targets are texts, and otherwise its index.
        if self.answers is None or self.choice_names is None:
            return indices
        return to_object_array(
            [[*field_names, ""][index] for field_names, index in zip(self.choice_names, indices, strict=True)]
        )

    @cached_property
    def text_keys(self) -> list[tuple[str, ...]]:
        # Equal for rows whose texts are duplicates, in either order of a pair.
        columns = [list(map(normalize_text, column)) for column in self.texts]
        return [row if row[0] <= row[-1] else row[::-1] for row in zip(*columns, strict=True)]

    def _iterate_row_keys(self) -> Iterator[tuple[tuple[str, ...], ...]]:
        """Yield `text_keys`, each with its row's choices and marked spans in any order."""
        for row_index, text_key in enumerate(self.text_keys):
            extra_texts = [] if self.choices is None else list(self.choices[row_index])
            if self.input_spans is not None:
                extra_texts += [
                    self.texts[column][row_index][start:end] for column, start, end in self.input_spans[row_index]
                ]
            yield text_key, tuple(sorted(map(normalize_text, extra_texts))) if extra_texts else ()

    def find_duplicates_in(self, other: "Examples") -> Array:
        return np.fromiter(map(set(other._iterate_row_keys()).__contains__, self._iterate_row_keys()), bool, len(self))

    @cached_property
    def content_order(self) -> Array:
        # The row indices in a pseudo-random order that depends on neither the row order nor the choice order.
        targets = self.targets.tolist()
        if self.choices is not None and self.answers is None:
            targets = [[*choices, ""][label] for choices, label in zip(self.choices, targets, strict=True)]
        digests = (xxhash.xxh3_64_intdigest(ascii(key).encode()) for key in self._iterate_row_keys())
        hashes = np.fromiter(digests, np.uint64, len(self))
        order = np.argsort(hashes, kind="stable")
        counts = np.unique(hashes, return_counts=True)[1]
        is_tied = np.repeat(counts > 1, counts)  # only duplicates need the costly sort key
        order[is_tied] = sorted(
            order[is_tied].tolist(),
            key=lambda row: (int(hashes[row]), sorted(column[row] for column in self.texts), str(targets[row])),
        )
        return order

    @property
    def unit_count(self) -> int:
        return len(np.unique(self.units))

    @cached_property
    def fingerprint(self) -> str:
        arrays = [array.tolist() for name in ROW_FIELDS if (array := getattr(self, name)) is not None]
        return compute_digest(self.texts, arrays, self.background + self.background_ids)
