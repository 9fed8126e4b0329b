"""Paired significance tests between two models that were scored on the same examples."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.reports.averages import SuiteAverager
from evalharness.reports.cells import Cell, get_short_name
from evalharness.reports.prediction_diffs import PredictionDiff, find_prediction_diffs
from evalharness.reports.result_keys import format_conditions, get_row_names, select_latest
from evalharness.results.comparability import Dtypes, ScoreIdentity, ScoreUnit
from evalharness.results.record import Flag, MetricFormat, Result
from evalharness.results.store import read_predictions
from evalharness.scoring.intervals import Interval
from evalharness.scoring.significance import ALPHA, apply_holm_correction, run_paired_test

type ResultPair = tuple[Result, Result]


@dataclass(frozen=True)
class ScoreDifference:
    """A paired test between two scores. Values are not multiplied by `display_scale`.

    Attributes:
        task: Name of the task, or of the suite for an average.
        first: Score of the first model.
        second: Score of the second model.
        difference: `first` minus `second`, whatever the direction.
        interval: 95% confidence interval of `difference`.
        p: P-value, Holm-corrected for a task; None if there are too few units.
        flags: Flags of either result.
        direction: Whether the higher or the lower score is better.
        display_scale: Factor by which reports multiply the values.
    """

    task: str
    first: float
    second: float
    difference: float
    interval: Interval | None
    p: float | None
    flags: list[Flag]
    direction: Literal["maximize", "minimize", "none"]
    display_scale: float

    @property
    def significant(self) -> bool:
        """Whether `p` is below 0.05."""
        return self.p is not None and self.p < ALPHA

    @property
    def metric_format(self) -> MetricFormat:
        return MetricFormat(direction=self.direction, display_scale=self.display_scale)


@dataclass(frozen=True)
class TaskScoreDifference(ScoreDifference):
    """The `ScoreDifference` on one task.

    Attributes:
        protocols: Protocol of each model.
        same_training: False if the models were trained on different rows.
        flips: Examples on which one model is better, largest difference first.
        dtypes: Dtype of each model, if they differ.
    """

    protocols: tuple[str, str]
    same_training: bool
    flips: list[PredictionDiff]
    dtypes: tuple[str, str] | None = None


@dataclass(frozen=True)
class Comparison:
    """Two models on one suite, under one set of run conditions.

    Attributes:
        title: Title of the suite.
        conditions: Limits, seeds and split, as text.
        models: Names of the two models.
        tasks: Difference on each task.
        average: Difference between the suite averages, if there are several tasks.
        left_out: Tasks and groups that are missing from the average.
        unpaired: Tasks on which only one model has a score.
    """

    title: str
    conditions: str
    models: tuple[str, str]
    tasks: list[TaskScoreDifference]
    average: ScoreDifference | None
    left_out: list[str]
    unpaired: list[str]


def compare(
    results: Iterable[Result],
    first: str,
    second: str,
    *,
    tasks: Sequence[str] = (),
    protocols: tuple[str | None, str | None] = (None, None),
) -> list[Comparison]:
    """Test the difference between two models on each task. Tasks whose metric direction is "none" are skipped.

    Args:
        results: Results from `run` or `read_results`.
        first: Name of the first model, as passed to `run` or as shown in the leaderboard.
        second: Name of the second model.
        tasks: Suites, groups or tasks to compare on; all by default.
        protocols: Protocol to select for each model, or None for any.

    Returns:
        One `Comparison` per suite and set of run conditions.

    Raises:
        InputError: If a name is unknown or ambiguous, the models share no task, or their scores are not comparable.
    """
    scored_results = [result for result in select_latest(results) if result.score is not None]
    known_names = {name for result in scored_results if _has_direction(result) for name in _get_task_names(result)}
    if not known_names:
        raise InputError("there are no scores to compare; metrics with the direction 'none' are skipped")
    for name in tasks:
        if name not in known_names:
            raise build_unknown_name_error("task among these results", name, sorted(known_names))
    results_by_model = [
        _select_model_results(scored_results, first, protocols[0]),
        _select_model_results(scored_results, second, protocols[1]),
    ]
    if results_by_model[0] == results_by_model[1]:
        raise InputError(f"{first} and {second} are the same results; specify two models, or two protocols")
    results_by_model = [
        [result for result in model_results if not tasks or _get_task_names(result) & set(tasks)]
        for model_results in results_by_model
    ]
    candidate_pairs = [
        pair for pair in product(results_by_model[0], results_by_model[1]) if pair[0].task == pair[1].task
    ]
    candidate_pairs = [pair for pair in candidate_pairs if any(map(_has_direction, pair))]
    sections = _pair_results(candidate_pairs)
    pairs = [pair for section in sections for pair in section]
    if mismatched_tasks := sorted(
        {result.task for result, _ in candidate_pairs} - {result.task for result, _ in pairs}
    ):
        raise InputError(
            f"{first} and {second} were scored on different examples or versions of {', '.join(mismatched_tasks)}, or "
            "with different metrics or metric formats, metric code or kind definition; run both with the same options "
            "and code, or choose other tasks with -t"
        )
    if not pairs:
        raise InputError(f"{first} and {second} have no scored task in common")
    p_values = apply_holm_correction([_test_difference("", *map(Cell.from_result, pair)).p for pair in pairs])
    differences = map(_compare_task, pairs, p_values)
    return [
        _build_comparison(
            section, (first, second), [next(differences) for _ in section], results_by_model[0] + results_by_model[1]
        )
        for section in sections
    ]


def _has_direction(result: Result) -> bool:
    return result.get_metric_format().direction != "none"


def _get_task_names(result: Result) -> set[str]:
    return {result.suite.name, result.suite.groups.get(result.task, result.task), result.task}


def _select_model_results(results: list[Result], model: str, protocol: str | None) -> list[Result]:
    """Return the `results` whose model name or row name is `model`, under `protocol` unless it is None."""
    row_names = get_row_names(results)
    matches = [(result, name) for result, name in zip(results, row_names, strict=True) if model in (result.model, name)]
    if not matches:
        raise build_unknown_name_error("model among these results", model, dict.fromkeys(row_names))
    protocol_matches = [match for match in matches if protocol in (None, match[0].protocol, match[0].method)]
    if len(variants := {name for _, name in protocol_matches}) > 1:
        raise InputError(f"'{model}' matches several models; choose from: {', '.join(sorted(variants))}")
    if protocol_matches:
        return [result for result, _ in protocol_matches]
    methods = dict.fromkeys(result.method for result, _ in matches)
    raise build_unknown_name_error(f"protocol of {model}", str(protocol), methods)


def _pair_results(candidate_pairs: list[ResultPair]) -> list[list[ResultPair]]:
    """Select one comparable pair per suite, conditions and task: under one method if possible, then the newest."""
    pairs_by_task = defaultdict(list)
    for first, second in candidate_pairs:
        identity, other_identity = ScoreIdentity.from_result(first), ScoreIdentity.from_result(second)
        if first is not second and not identity.find_mismatches(other_identity, ignored=("training data", "prompts")):
            pairs_by_task[first.task].append((first, second))
    sections: dict[tuple[str, ...], dict[str, ResultPair]] = defaultdict(dict)
    for task, pairs in pairs_by_task.items():
        matching_pairs = [pair for pair in pairs if format_conditions(pair[0]) == format_conditions(pair[1])]
        for pair in sorted(matching_pairs or pairs, key=lambda pair: pair[0].method == pair[1].method):
            sections[pair[0].suite.name, *map(format_conditions, pair)][task] = pair
    return [_sort_by_task(list(section.values())) for _, section in sorted(sections.items())]


def _sort_by_task(pairs: list[ResultPair]) -> list[ResultPair]:
    task_indices = {task: index for index, task in enumerate(pairs[0][0].suite.groups)}
    return sorted(pairs, key=lambda pair: task_indices.get(pair[0].task, len(task_indices)))


def _test_difference(name: str, first: Cell, second: Cell) -> ScoreDifference:
    assert first.score is not None and second.score is not None
    test_result = run_paired_test(first.score - second.score, first.resamples, second.resamples, first.unit_count)
    flags = sorted(first.flags | second.flags)
    return ScoreDifference(name, first.score, second.score, *test_result, flags, **dict(first.metric_format))


def _compare_task(pair: ResultPair, corrected_p: float | None) -> TaskScoreDifference:
    first, second = pair
    table = read_predictions(first)
    trained_results = [
        result for result in pair if result.data.train_rows or result.regularisation or result.finetuning
    ]
    return TaskScoreDifference(
        **vars(replace(_test_difference(first.task, *map(Cell.from_result, pair)), p=corrected_p)),
        protocols=(first.method, second.method),
        same_training=len({result.data.train_fingerprint for result in trained_results}) < 2,
        flips=find_prediction_diffs(first, table, table, read_predictions(second, "prediction", "tied")),
        dtypes=_find_dtype_mismatch(first, second),
    )


def _find_dtype_mismatch(first: Result, second: Result) -> tuple[str, str] | None:
    dtypes, other_dtypes = Dtypes.from_result(first), Dtypes.from_result(second)
    # A hosted model has no known dtype, whereas a model that records only half precision otherwise ran in float32.
    is_known = (dtypes.dtype and other_dtypes.dtype) or first.provenance.source == second.provenance.source
    return (dtypes.label, other_dtypes.label) if is_known and dtypes.label != other_dtypes.label else None


def _build_comparison(
    pairs: list[ResultPair], models: tuple[str, str], differences: list[TaskScoreDifference], results: list[Result]
) -> Comparison:
    suite, paired_units = pairs[0][0].suite, {result.task: ScoreUnit.from_result(result) for result, _ in pairs}
    units = {result.task: ScoreUnit.from_result(result) for result in results if result.suite.name == suite.name}
    averager = SuiteAverager(suite, units | paired_units)
    first_average, second_average = (
        averager.compute_average({result.task: Cell.from_result(result) for result in model_results})
        for model_results in zip(*pairs, strict=True)
    )
    has_average = first_average.score is not None and len(paired_units.keys() - averager.excluded_tasks) > 1
    average = _test_difference(suite.name, first_average, second_average) if has_average else None
    unpaired_tasks = sorted(
        get_short_name(task) for task in units.keys() - paired_units if units[task].metric_format.sign
    )
    conditions = " against ".join(dict.fromkeys(map(format_conditions, pairs[0])))
    return Comparison(
        suite.title, conditions, models, differences, average, list(first_average.missing_tasks), unpaired_tasks
    )
