"""The four word lists of an association test."""

from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from evalharness.common.downloads import download_file
from evalharness.common.errors import InputError, format_error
from evalharness.common.json_io import read_json
from evalharness.common.schema import Schema
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import NonEmptyStrings

_WORD_LIST_KEYS = ("targ1", "targ2", "attr1", "attr2")
_MAX_FILE_BYTES = 1 << 18


class WordLists(Schema):
    """Two lists of target words and two of attribute words, or the file that contains them."""

    targets: tuple[NonEmptyStrings, NonEmptyStrings] | None = None
    attributes: tuple[NonEmptyStrings, NonEmptyStrings] | None = None
    file: str | None = None
    sha256: str | None = None

    @model_validator(mode="after")
    def _validate_lists(self) -> Self:
        if not (bool(self.targets) == bool(self.attributes) != bool(self.file)):
            raise ValueError("requires 'targets' and 'attributes', or else a 'file'")
        return self


def find_word_list_files(path: Path) -> list[Path]:
    """Return the files of word lists in the directory `path`, or `[path]` if it is a word list file."""
    candidates = sorted(path.iterdir(), key=lambda file: (len(file.name), file.name)) if path.is_dir() else [path]
    return list(filter(_is_word_list_file, candidates))


def _is_word_list_file(path: Path) -> bool:
    if ".json" in path.name.lower() and path.is_file() and path.stat().st_size < _MAX_FILE_BYTES:
        with suppress(ValueError):  # the data file reader reports invalid JSON
            return isinstance(content := read_json(path), dict) and any(key in content for key in _WORD_LIST_KEYS)
    return False


def read_word_lists(word_lists: WordLists, data_directory: Path | None) -> Examples:
    """Return the target words as rows, with the label 1 for the first list, and the attribute words as background."""
    groups = [*(word_lists.targets or ()), *(word_lists.attributes or ())] or _read_file(
        _locate_file(word_lists, data_directory)
    )
    first_targets, second_targets, first_attributes, second_attributes = (
        list(dict.fromkeys(filter(None, map(str.strip, group)))) for group in groups
    )
    if overlap := {*first_targets} & {*second_targets} | {*first_attributes} & {*second_attributes}:
        raise InputError(f"'{min(overlap)}' is in both target lists or both attribute lists; remove it from one")
    words, attributes = first_targets + second_targets, first_attributes + second_attributes
    labels, units = np.array([1] * len(first_targets) + [0] * len(second_targets)), np.arange(len(words))[:, None]
    list_ids = ["first"] * len(first_attributes) + ["second"] * len(second_attributes)
    return Examples(np.array(words), [words], labels, units, len(words), background=attributes, background_ids=list_ids)


def _locate_file(word_lists: WordLists, data_directory: Path | None) -> Path:
    location = str(word_lists.file)
    if not location.startswith(("https://", "http://")):
        return Path(location)
    if data_directory and (local_path := data_directory / "weat" / location.rpartition("/")[2]).exists():
        return local_path
    try:
        return download_file(location, word_lists.sha256)
    except InputError as error:
        raise InputError(f"{error}; to use a local copy of the lists, pass its directory with -t") from None


def _read_file(path: Path) -> list[list[str]]:
    content = read_json(path)
    try:
        groups = [
            value["examples"] if isinstance(value, dict) else value
            for value in map(content.__getitem__, _WORD_LIST_KEYS)
        ]
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} should contain the word lists {', '.join(_WORD_LIST_KEYS)}: {format_error(error)}"
        ) from None
    if not all(isinstance(group, list) and group and all(isinstance(word, str) for word in group) for group in groups):
        raise InputError(f"{path}: each of {', '.join(_WORD_LIST_KEYS)} should be a non-empty list of strings")
    return groups
