"""Infer which columns of a user's data contain the texts and the labels."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from evalharness.common.errors import InputError, format_suggestion
from evalharness.common.schema import STRING_AS_LIST, LabelMap, Schema
from evalharness.common.tables.column_names import (
    ANSWER_NAMES,
    CONTEXT_NAMES,
    LABEL_NAMES,
    PAIR_NAMES,
    QUESTION_NAMES,
    TEXT_NAMES,
    find_choice_columns,
    normalize_column_name,
)
from evalharness.common.tables.text_columns import find_other_texts
from evalharness.tasks.choice_answers import AnswerFormat
from evalharness.tasks.column_names import find_column


class OwnData(Schema):
    """A data file or a Hub dataset, and how to read it. A column is selected by name, or by one-based position.

    Attributes:
        path: A file, a directory, or a Hub dataset as `org/name` or `org/name:config`.
        text: The text column, or the two columns of a pair. By default, inferred from the column names.
        label: The label column. By default, inferred from the column names.
        choices: For multiple choice, a column of lists, or one column per choice.
        kind: `classes`, `grades`, or the name of a plug-in's task kind. By default, inferred from the data.
        answer_format: How a label refers to a choice: `letter`, `zero-based`, `one-based` or `text`.
        train: A training file. By default, the data file is cross-validated.
        label_map: A new name for each label, as a dict or as `OLD:NEW/OLD:NEW`. An empty name drops the row.
        encoding: The file's text encoding. By default, detected.
        sheet: The sheet of an xlsx workbook. By default, the only visible sheet with data.
        name: The suite name in results. By default, derived from `path`.
    """

    path: str
    text: Annotated[list[str], STRING_AS_LIST, Field(max_length=2)] = Field(default_factory=list)
    label: str | None = None
    choices: Annotated[list[str], STRING_AS_LIST] = Field(default_factory=list)
    kind: str | None = None
    answer_format: AnswerFormat | None = None
    train: str | None = None
    label_map: LabelMap = Field(default_factory=dict)
    encoding: str | None = None
    sheet: str | None = None
    name: str | None = None

    def __init__(self, path: str | Path = "", **options: Any) -> None:
        paths = {"path": path or None, "train": options.get("train")}
        super().__init__(**options | {key: str(value) for key, value in paths.items() if value})


def find_columns(
    options: OwnData, column_names: Sequence[str], read_column: Callable[[str], list[Any]], has_label: bool
) -> dict[str, str]:
    """Return the item of `column_names` for each column that the task reads: `text1`, `label`, `choice1` and so on."""
    path, quoted_names = options.path, ", ".join(f"'{name[:30]}'" for name in column_names[:30])
    name_by_key = {normalize_column_name(name): name for name in column_names}

    def require_column(name: str) -> str:
        if find_column(column_names, name) is None:
            raise InputError(
                f"{path} has no column '{name}', only {quoted_names}.{format_suggestion(name, column_names)}"
            )
        return name

    def infer_columns(role: str, candidates: Sequence[tuple[str, ...]]) -> list[str]:
        matches = [[name_by_key[name] for name in group] for group in candidates if name_by_key.keys() >= set(group)]
        if len(matches) != 1:
            raise InputError(
                f"{path}: cannot infer which column contains the {role}, among {quoted_names}. Name the columns "
                "with --text (twice for a pair) and --label; in a file with no header, pass their positions, from 1"
            )
        return matches[0]

    if options.label and not has_label:
        raise InputError(f"{path}: the kind '{options.kind}' reads no label column; remove --label")
    if (
        has_label
        and not options.label
        and name_by_key.keys() >= {"question", "context", "answers.text", "answers.answerstart"}
    ):
        return {name: name for name in ("question", "context")}
    choices = [require_column(name) for name in options.choices]
    if not choices and not options.kind and (not options.text or normalize_column_name(options.label) in ANSWER_NAMES):
        choices = find_choice_columns(column_names)
    if options.answer_format and not choices:
        raise InputError(f"{path}: --answer-format requires multiple choice; name the columns with --choices")
    # A column named "label" takes precedence. Otherwise, "airline_sentiment" is as likely as "score".
    exact_matches = [(name,) for name in (*LABEL_NAMES[:2], *(ANSWER_NAMES if choices else ())) if name in name_by_key]
    suffixes = (*LABEL_NAMES, "answer") if choices else LABEL_NAMES
    key_column = _find_key_column(choices, name_by_key)
    suffix_matches = [(key,) for key, name in name_by_key.items() if key.endswith(suffixes) and name != key_column]
    label_groups = exact_matches[:1] or suffix_matches
    labels = [require_column(options.label)] if options.label else []
    if has_label:
        labels = labels or infer_columns("labels", label_groups)
        name_by_key.pop(normalize_column_name(labels[0]), None)
    groups: list[tuple[str, ...]] = [pair for pair in PAIR_NAMES if name_by_key.keys() >= set(pair)]
    if choices:
        questions: list[tuple[str, ...]] = [(name,) for name in QUESTION_NAMES if name in name_by_key]
        contexts = [name for name in CONTEXT_NAMES if name in name_by_key]
        groups = [(context, *question) for context in contexts for question in questions] or questions
    groups = groups or [(name,) for name in TEXT_NAMES]
    texts = list(map(require_column, options.text)) or infer_columns("texts", groups)
    used_names = [find_column(column_names, name) for name in (*texts, *choices)]
    for label in labels:
        if (label_name := find_column(column_names, label)) in used_names:
            raise InputError(f"{path}: the column '{label}' cannot be both a text and the label")
        used_names.append(label_name)
    for name in texts[-1:] if choices else texts:  # a question's context is optional
        if (values := read_column(name)) and not any(value is not None and str(value).strip() for value in values):
            raise InputError(f"{path}: the text column '{name}' is blank in every row")
    if not options.text and len(texts) == 1:
        unused_names = [name for name in column_names if name not in used_names]
        _reject_second_text(path, texts[0], find_other_texts(unused_names, read_column, bool(choices)), column_names)
    columns = {f"text{number}": name for number, name in enumerate(texts, 1)} | ({"label": labels[0]} if labels else {})
    columns |= {f"choice{number}": name for number, name in enumerate(choices, 1)}
    return columns | ({"keys": key_column} if key_column else {})


def _reject_second_text(path: str, text_column: str, other_texts: Sequence[str], column_names: Sequence[str]) -> None:
    if other_texts:
        flags = " ".join(
            f"--text {shlex.quote(name.strip())}" for name in column_names if name in (text_column, other_texts[0])
        )
        quoted_names = ", ".join(map(repr, other_texts))
        raise InputError(
            f"{path}: besides '{text_column}', there is text in {quoted_names}; add {flags} to use both, "
            f"or --text {shlex.quote(text_column.strip())} to use it alone"
        )


def _find_key_column(choices: Sequence[str], name_by_key: dict[str, str]) -> str | None:
    """Return the `choices.label` sibling of `choices.text`, which answers reference in ARC."""
    parent, dot, _ = normalize_column_name(choices[0]).rpartition(".") if len(choices) == 1 else ("", "", "")
    return name_by_key.get(f"{parent}.label") if dot else None
