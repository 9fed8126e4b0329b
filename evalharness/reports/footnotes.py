"""Footnotes that explain a table's symbols, missing scores and columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from evalharness.reports.cells import Cell, format_legend, get_short_name
from evalharness.results.comparability import get_score_metrics
from evalharness.results.record import Result
from evalharness.scoring.bootstrap import MIN_UNITS

_MAX_TASK_NOTES = 16  # with more task notes, as for MMLU's subjects, one summary is shown
_BREAKDOWN_NOTES = {
    "coverage": "a row with an unknown word scores zero, and known_ metrics exclude such rows",
    "second_text_alone": "the score of a probe whose input excludes the first text",
    "clean": f"the score on the rows that are not in the corpus, with an interval from {MIN_UNITS} units",
}


def build_footnotes(
    tasks: list[str], results: list[Result], row_names: list[str], average_notes: list[str]
) -> list[str]:
    """Return the footnotes of a table of `tasks`. `row_names` contains the row name of each of `results`."""
    scored_results = [result for result in results if result.score is not None]
    breakdowns = {name for result in scored_results if result.get_metric_format().sign for name in result.breakdowns}
    notes = format_legend({flag for result in scored_results for flag in result.flags})
    notes += [f"{name}: {meaning}" for name, meaning in _BREAKDOWN_NOTES.items() if name in breakdowns]
    if any(result.seed_scores for result in results):
        notes.append("± the standard deviation over seeds, whose mean is the score")
    return notes + average_notes + _describe_rows(tasks, results, row_names) + _describe_tasks(tasks, scored_results)


def _describe_rows(tasks: list[str], results: list[Result], row_names: list[str]) -> list[str]:
    named_results = sorted(zip(row_names, results, strict=True), key=lambda pair: (tasks.index(pair[1].task), pair[0]))
    tasks_by_note = join_by_key(
        ((name, note), get_short_name(result.task))
        for name, result in named_results
        for note in ([f"{Cell.from_result(result).detail}: {result.reason}"] if result.reason else result.notes)
    )
    models_by_note = join_by_key(((scope, note), name) for (name, note), scope in tasks_by_note.items())
    aliases = {", ".join(map(get_short_name, tasks)): "every task"} if len(tasks) > 1 else {}
    notes = [f"{models} on {aliases.get(scope, scope)}: {note}" for (scope, note), models in models_by_note.items()]
    variant_counts = Counter(result.model for result in dict(named_results).values())
    for name, result in dict(named_results).items():
        if variant_counts[result.model] > 1:
            provenance = result.provenance
            notes.append(f"{name} is {provenance.source}, revision {provenance.revision}, with {provenance.settings}")
    return notes


def _describe_tasks(tasks: list[str], scored_results: list[Result]) -> list[str]:
    """Describe each of `tasks` by its result with the most training rows."""
    result_by_task = {
        result.task: result for result in sorted(scored_results, key=lambda result: result.data.train_rows or 0)
    }
    scopes = join_by_key(
        (_describe_score(result_by_task[task]), get_short_name(task)) for task in tasks if task in result_by_task
    )
    if len(scopes) <= _MAX_TASK_NOTES:
        return [f"{scope}: {description}" for description, scope in scopes.items()]
    row_count = sum(result.n for result in result_by_task.values())
    official_count = sum(result.data.official_rows or 0 for result in result_by_task.values())
    metrics = ", ".join(dict.fromkeys(name for result in result_by_task.values() for name in result.metrics))
    return [f"{len(result_by_task)} tasks: {metrics} on {_format_row_count(row_count, official_count)} rows"]


def _format_row_count(row_count: int, official_count: int | None) -> str:
    return f"all {row_count:,}" if row_count == official_count else f"{row_count:,} of {official_count or 0:,}"


def _describe_score(result: Result) -> str:
    metrics, dataset = get_score_metrics(result), result.data
    score_name = "mean of " * (len(metrics) > 1) + " and ".join(metrics)
    if result.get_metric_format().direction == "none":
        return f"{score_name}{' with its p-value' * ('p_value' in result.metrics)}; neither higher nor lower is better"
    conditions = {
        f"{score_name} on {_format_row_count(result.n, dataset.official_rows)} rows": True,
        f"training on {_format_row_count(dataset.train_rows or 0, dataset.official_train_rows)}": dataset.train_rows,
        f"with under {MIN_UNITS} units, too few for an interval or the average": result.units < MIN_UNITS,
        "outside the average": result.task in result.suite.diagnostics,
    }
    return ", ".join(phrase for phrase, applies in conditions.items() if applies)


def join_by_key[Key](pairs: Iterable[tuple[Key, str]]) -> dict[Key, str]:
    """Map each key in `pairs` to its distinct names, joined by commas."""
    names_by_key = defaultdict(list)
    for key, name in dict.fromkeys(pairs):
        names_by_key[key].append(name)
    return {key: ", ".join(names) for key, names in names_by_key.items()}
