"""Spans that a task marks in its texts, as WiC and WSC do."""

import re
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from evalharness.common.arrays import Array
from evalharness.common.errors import InputError
from evalharness.common.schema import Schema
from evalharness.tasks.spec import Rules, TaskSpec
from evalharness.tasks.split_table import SplitTable
from evalharness.tasks.value_parsing import convert_to_offset

_MAX_PHRASE_SHIFT = 20  # characters


class SpanColumns(Schema):
    """The columns that locate a span in `text`: its character offsets, or its first word's index and its phrase."""

    text: str
    start: str | None = None
    end: str | None = None
    word: str | None = None
    phrase: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.start, self.end, self.word, self.phrase) if name]

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if self.columns not in ([self.start, self.end], [self.word, self.phrase]):
            raise ValueError("requires 'start' and 'end', or else 'word' and 'phrase'")
        return self


class MarkedSpanSpec(TaskSpec):
    marks: Annotated[list[SpanColumns], Field(max_length=2)] = Field(default_factory=list)

    def get_rules(self) -> Rules:
        are_texts_known = all(span_columns.text in self.texts for span_columns in self.marks)
        return super().get_rules() | {"the 'text' of a mark must be one of 'texts'": are_texts_known}

    @property
    def kind_columns(self) -> list[str | None]:
        return [*(name for span_columns in self.marks for name in span_columns.columns), self.label]

    @property
    def example_signature(self) -> tuple[object, ...]:
        return *super().example_signature, len(self.marks)


def read_marked_spans(spec: MarkedSpanSpec, table: SplitTable) -> tuple[SplitTable, Array | None]:
    """Return `table` with its cells converted, and the value of `Examples.spans`."""
    offset_columns = [
        name for span_columns in spec.marks for name in (span_columns.start, span_columns.end, span_columns.word)
    ]
    table = table.convert_cells(dict.fromkeys(offset_columns, convert_to_offset))
    return table, np.stack([_read_spans(span_columns, table) for span_columns in spec.marks], 1) if spec.marks else None


def _read_spans(span_columns: SpanColumns, table: SplitTable) -> Array:
    text_index, spans = table.spec.texts.index(span_columns.text), []
    rows = zip(table.texts[text_index], *(table.columns[name] for name in span_columns.columns), strict=True)
    for row_number, (text, start, end) in enumerate(rows, 1):
        if span_columns.word and isinstance(start, int) and isinstance(end, str):
            start, end = _locate_phrase(text, start, end)
        if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < min(end, len(text))):
            raise InputError(
                f"row {row_number}: {' and '.join(span_columns.columns)} do not define a span of '{span_columns.text}'"
            )
        spans.append((text_index, start, min(end, len(text))))
    return np.array(spans)


def _locate_phrase(text: str, word_index: int, phrase: str) -> tuple[int, int]:
    # In WSC, some word indices are off by one, and some phrases differ slightly from the text.
    start = sum(len(word) + 1 for word in text.split(" ")[:word_index]) if word_index >= 0 else -1
    pattern = re.compile(rf"(?<!\w){re.escape(phrase)}", re.IGNORECASE)
    match = pattern.search(text, start, start + len(phrase) + _MAX_PHRASE_SHIFT)
    return match.span() if match and word_index >= 0 else (start, start + len(phrase))
