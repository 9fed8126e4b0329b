"""The flags and notes that qualify a score."""

from collections import Counter

import numpy as np

from evalharness.backends.capabilities import TextEncoder
from evalharness.common.arrays import Array
from evalharness.inference.adapter import Adapter
from evalharness.kinds.registry import KINDS
from evalharness.protocols.evaluator import EvaluationJob, Predictions
from evalharness.results.record import DatasetInfo, Flag
from evalharness.runner.plan import PlannedTask

_CONSTANT_THRESHOLD = 0.95
_TIE_THRESHOLD = _OVERLAP_THRESHOLD = _TRUNCATION_THRESHOLD = 0.05
_UNKNOWN_WORD_THRESHOLD = 0.1


def count_ties(predictions: Predictions) -> int:
    return 0 if predictions.ties is None else sum(map(bool, predictions.ties))


def _count_most_frequent(values: Array) -> int:
    if values.dtype == object:  # dicts and None cannot be sorted
        return max(Counter(map(str, values)).values())
    return int(np.unique(values, return_counts=True)[1].max())


def _is_cross_validated(planned_task: PlannedTask, job: EvaluationJob) -> bool:
    return planned_task.evaluator.cross_validates and job.pool is not None


def compute_flags(
    planned_task: PlannedTask,
    job: EvaluationJob,
    dataset_info: DatasetInfo,
    seed_predictions: list[Predictions],
    adapter: Adapter,
) -> list[Flag]:
    row_count, task, stats = len(job.evaluation), job.task, seed_predictions[0].stats
    are_folds_limited = _is_cross_validated(planned_task, job) and len(job.pool or ()) > (job.train_limit or np.inf)
    conditions: dict[Flag, object] = {
        "partial": row_count != dataset_info.official_rows
        or dataset_info.train_rows != dataset_info.official_train_rows
        or are_folds_limited,
        "constant": any(
            _count_most_frequent(predictions.values) >= _CONSTANT_THRESHOLD * row_count
            for predictions in seed_predictions
        ),
        "zero_vectors": stats.zero_vector_count > stats.text_count / 2,
        "trained_on": {task.suite, task.group_name, task.name} & set(adapter.trained_on),
        "overlap": job.training and job.evaluation.find_duplicates_in(job.training).mean() >= _OVERLAP_THRESHOLD,
        "ties": count_ties(seed_predictions[0]) >= _TIE_THRESHOLD * row_count,
        "truncated": stats.truncated_count >= max(_TRUNCATION_THRESHOLD * stats.text_count, 1),
        "unparsed": stats.unparsed_count,
        "unstable": adapter.engine.backend.is_unstable,
    }
    return [flag for flag, is_raised in conditions.items() if is_raised]


def build_notes(planned_task: PlannedTask, job: EvaluationJob, predictions: Predictions, adapter: Adapter) -> list[str]:
    examples, training, stats = job.evaluation, job.training, predictions.stats
    withheld_count, unseen_count = training.withheld_count if training else 0, 0
    if job.task.class_names and training and examples.is_labelled:
        unseen_count = int((~np.isin(examples.labels, training.labels)).sum())
    empty_count = sum(not all(map(str.strip, row)) for row in zip(*examples.texts, strict=True))
    truncated_fraction = stats.truncated_count / max(stats.text_count, 1)
    percentage = (
        f"{truncated_fraction:.0%}"
        if truncated_fraction >= _TRUNCATION_THRESHOLD
        else f"under {_TRUNCATION_THRESHOLD:.0%}"
    )
    truncated_texts = f"{percentage} of the scored texts" if truncated_fraction else "some training texts"
    can_chunk = TextEncoder in planned_task.evaluator.requires and "pooling" in adapter.settings
    dropped_rows = KINDS[job.task.kind].dropped_row_description
    conditions = {
        f"{withheld_count} training row(s) were excluded as duplicates of scored rows": withheld_count,
        f"{unseen_count} scored row(s) have a class that no training row has": unseen_count,
        f"{empty_count} row(s) have an empty text": empty_count,
        "cross-validated, as there is no separate training split": _is_cross_validated(planned_task, job),
        **dict.fromkeys(predictions.notes, True),
        f"{truncated_texts} were truncated to the model's length limit{'; chunks=true avoids that' * can_chunk}": (
            stats.truncated_count + stats.train_truncated_count
        ),
        "shots were dropped from some prompts to satisfy the model's length limit": stats.dropped_shot_count,
        f"{stats.unparsed_count} of {len(examples)} responses could not be parsed": stats.unparsed_count,
        f"over {_UNKNOWN_WORD_THRESHOLD:.0%} of words are unknown": (
            stats.unknown_word_count > _UNKNOWN_WORD_THRESHOLD * stats.word_count
        ),
        f"{examples.dropped_count} {dropped_rows} were excluded": examples.dropped_count,
        f"unknown words were excluded: {', '.join(predictions.missing_words)}": bool(predictions.missing_words),
        **{f"grid search selected {values}": bool(predictions.trials) for values in predictions.hyperparameters[:1]},
    }
    if (mask := planned_task.is_contaminated) is not None:
        conditions[f"{mask.sum():,} of {len(mask):,} rows are in the corpus"] = True
    return [note for note, applies in conditions.items() if applies]
