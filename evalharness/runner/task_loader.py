"""Loads the slices of a run. Tasks that share a split, as XNLI's do for training, share its rows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError
from evalharness.common.registry import require_instance
from evalharness.kinds.registry import KINDS, attribute_errors
from evalharness.tasks.data_reader import DataReader
from evalharness.tasks.examples import Examples
from evalharness.tasks.sampling import Sampler, sample_rows
from evalharness.tasks.spec import TaskSpec

type ScoredLoader = Callable[[], Examples]  # returns the full scored split, whose rows must not be trained on
# Tasks that differ only in these keys get the same examples from a split.
_METADATA_KEYS = {
    "name",
    "description",
    "group",
    "config",
    "train_config",
    "split",
    "split_names",
    "sizes",
    "submission",
}


class TaskLoader(DataReader):
    def __init__(self, data_directory: str | Path | None, seed: int) -> None:
        super().__init__(data_directory)
        self._seed = seed
        self._slices: dict[str, Examples] = {}

    def load_scored(self, task: TaskSpec, split: str, limit: int | None = None) -> Examples:
        sampler = Sampler(limit if KINDS[task.kind].can_slice else None, self._seed, task.slice_by == "unit")
        return self._load_slice(task, task.config, split, sampler, None)

    def load_training(self, task: TaskSpec, limit: int | None, load_scored: ScoredLoader) -> Examples:
        return self._load_slice(
            task, task.training_config, task.training_split, Sampler(limit, self._seed), load_scored
        )

    def load_shots(
        self, task: TaskSpec, split: str, shot_count: int, is_ordered: bool, load_scored: ScoredLoader
    ) -> Examples:
        sampler = Sampler(shot_count, self._seed, keeps_units=False, order="first" if is_ordered else "shuffled")
        shots = self._load_slice(task, task.training_config, split, sampler, load_scored)
        if (labelled_count := len(shots) * shots.is_labelled) < shot_count:
            raise InputError(
                f"{task.name}: the split '{split}' has too few labelled rows ({labelled_count}) for {shot_count} shots"
            )
        return shots

    def _load_slice(
        self, task: TaskSpec, config: str | None, split: str, sampler: Sampler, load_scored: ScoredLoader | None
    ) -> Examples:
        split, scored_examples = task.split_names.get(split, split), None
        if load_scored and not task.as_published:
            scored_examples = load_scored()
        definition = task.model_dump(mode="json", exclude=_METADATA_KEYS), task.columns
        cache_key = compute_digest(definition, config, split, sampler, scored_examples and scored_examples.fingerprint)
        if cache_key not in self._slices:
            with attribute_errors(task.kind):
                examples = require_instance(KINDS[task.kind].load_examples(task, self, config, split), Examples)
            if scored_examples:
                examples = _drop_scored_rows(examples, scored_examples, task)
            examples = replace(examples, row_indices=np.arange(len(examples)))
            self._slices[cache_key] = examples.select_rows(
                sample_rows(examples, sampler, by_content=not task.as_published)
            )
            self._slices[cache_key].labels.flags.writeable = False  # every model's evaluator receives this array
        return self._slices[cache_key]


def _drop_scored_rows(training: Examples, scored_examples: Examples, task: TaskSpec) -> Examples:
    # A user's training file often includes the scored rows.
    if (is_scored := training.find_duplicates_in(scored_examples)).all():
        hint = "omit the training file" if task.inferred else "set 'train_split' to the value of 'split'"
        raise InputError(f"{task.name}: every training row is also scored; to cross-validate, {hint}")
    remaining_examples = training.select_rows(np.flatnonzero(~is_scored))
    return replace(remaining_examples, available_count=len(remaining_examples), withheld_count=int(is_scored.sum()))
