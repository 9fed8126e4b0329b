"""Builds leaderboard tables, in which every column contains only comparable scores."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from evalharness.kinds.registry import KINDS
from evalharness.reports.averages import EXCLUSION_NOTE, SuiteAverager, compute_mean_quality
from evalharness.reports.cells import Cell, Column, get_short_name
from evalharness.reports.footnotes import build_footnotes, join_by_key
from evalharness.reports.result_keys import find_multi_dtype_models, format_conditions, get_row_names
from evalharness.results.comparability import ScoreIdentity, ScoreUnit
from evalharness.results.record import MetricFormat, Result
from evalharness.scoring.significance import ALPHA, run_paired_test

MAJORITY_NOTE = "majority class is the most frequent among each task's scored rows, so its score exceeds chance"
_MAX_TASK_COLUMNS = 16  # a weighted suite with more tasks is split into one block per group
_INLINE_METRICS = ("coverage", "p_value")  # shown in the score's cell


@dataclass
class Row:
    model: str
    method: str
    cells: dict[Column, Cell] = field(default_factory=dict)
    average: Cell = field(default_factory=Cell)
    seconds_per_text: float | None = None  # None if every text came from the cache
    is_baseline: bool = False  # the majority-class row

    def get_cell(self, column: Column) -> Cell:
        return self.cells.get(column) or Cell()


@dataclass
class Table:
    title: str
    conditions: str
    blocks: list[list[Column]]  # each block is rendered as one grid
    rows: list[Row]
    notes: list[str]
    excluded_tasks: str = ""  # tasks excluded from the average because of their unit
    average_unit: ScoreUnit = field(default_factory=ScoreUnit)
    shared_format: MetricFormat | None = None  # set if all tasks have the same metrics and format
    has_evaluation_majority: bool = False  # the majority class is not from training data
    is_outdated: bool = False  # newer results are not comparable with this table's

    @property
    def columns(self) -> list[Column]:
        return [column for block in self.blocks for column in block]

    @property
    def has_average(self) -> bool:
        return self.blocks[0][0].role == "average"

    def select_rows(self, columns: list[Column]) -> list[Row]:
        """Return the rows that have a non-empty cell in `columns`."""
        return [row for row in self.rows if any(row.get_cell(column).format_text() for column in columns)]


def build_tables(results: list[Result]) -> list[Table]:
    """Build a table for each suite, run conditions and set of comparable results. `results` is from `select_latest`."""
    partitions: dict[tuple[str, str], list[list[Result]]] = defaultdict(list)
    for result in reversed(results):
        subsets = partitions[result.suite.name, format_conditions(result)]
        subset = next((subset for subset in subsets if all(_can_share_table(result, other) for other in subset)), None)
        if subset is None:
            subsets.append(subset := [])
        subset.append(result)
    suite_titles = {(name, subsets[0][0].suite.title) for (name, _), subsets in partitions.items()}
    title_counts, tables = Counter(title for _, title in suite_titles), []
    # The overview joins the rows of different tables by name.
    build_table = partial(_build_table, multi_dtype_models=find_multi_dtype_models(results))
    for _, (newest_subset, *older_subsets) in sorted(partitions.items()):
        suite = newest_subset[0].suite
        title = suite.title if title_counts[suite.title] == 1 else f"{suite.title} ({suite.name})"
        tables.append(build_table(newest_subset, title, is_outdated=False))
        tables += [build_table(subset, f"{title} (on other data)", is_outdated=True) for subset in older_subsets]
    return tables


def _can_share_table(first: Result, second: Result) -> bool:
    if first.task != second.task or first.score is None or second.score is None:
        return True
    identity, other_identity = ScoreIdentity.from_result(first), ScoreIdentity.from_result(second)
    return not identity.find_mismatches(other_identity, ignored=() if first.method == second.method else ("prompts",))


def _build_table(results: list[Result], title: str, is_outdated: bool, multi_dtype_models: set[str]) -> Table:
    """Build the table of mutually comparable `results`, which are ordered newest first."""
    layout, row_names = _Layout(results), get_row_names(results, multi_dtype_models)
    results_by_row = defaultdict(list)
    for result, name in zip(results, row_names, strict=True):
        results_by_row[name, result.method].append(result)
    rows = [layout.build_model_row(name, row_results) for (name, _), row_results in results_by_row.items()]
    rows.sort(key=lambda row: (row.method, len(row.average.missing_tasks), -layout.compute_row_quality(row), row.model))

    incomplete_rows = [row for row in rows if row.average.missing_tasks and layout.has_average]
    average_column = Column("average", "Mean" if incomplete_rows else "Average", layout.averager.metric_format)
    majority_row = layout.build_majority_row()
    for row in filter(None, [*rows, majority_row]):
        row.cells[average_column] = row.average
    for _, method_rows in groupby(rows, lambda row: row.method):
        _flag_best_cells(list(method_rows))

    partial_rows = [row for row in incomplete_rows if row.average.score is not None]
    models_by_missing_tasks = join_by_key(
        ((row.method, ", ".join(row.average.missing_tasks)), row.model) for row in partial_rows
    )
    notes = [
        f"The {method} mean of {models} excludes {tasks}" for (method, tasks), models in models_by_missing_tasks.items()
    ]
    excluded_tasks = ", ".join(get_short_name(task) for task in layout.tasks if task in layout.averager.excluded_tasks)
    if excluded_tasks and len(layout.tasks) > 1:
        notes.append(EXCLUSION_NOTE.format(excluded_tasks))
    notes = build_footnotes(layout.tasks, results, row_names, notes)
    blocks = layout.build_blocks(average_column)
    table = Table(title, format_conditions(results[0]), blocks, rows, notes, excluded_tasks, is_outdated=is_outdated)
    table.average_unit = layout.averager.unit
    identities = [ScoreIdentity.from_result(result) for result in results if result.score is not None]
    if len({(identity.fingerprints["metrics"], identity.metric_format) for identity in identities}) == 1:
        table.shared_format = identities[0].metric_format
    if majority_row:
        rows.append(majority_row)
        table.has_evaluation_majority = not any(result.data.train_rows for result in results)
        notes += [f"The {MAJORITY_NOTE}"] * table.has_evaluation_majority
    return table


class _Layout:
    """The columns of one table, from which its rows and blocks are built."""

    def __init__(self, results: list[Result]) -> None:
        self.results, suite, run_tasks = results, results[0].suite, {result.task for result in results}
        self.tasks = [task for task in dict.fromkeys([*suite.groups, *sorted(run_tasks)]) if task in run_tasks]
        units = {result.task: ScoreUnit.from_result(result) for result in results if result.score is not None}
        self.averager = averager = SuiteAverager(suite, units)
        self.ranked_tasks = [task for task, unit in units.items() if unit == averager.unit]
        groups = {name: [task for task in tasks if task in run_tasks] for name, tasks in averager.groups.items()}
        self.groups = {name: tasks for name, tasks in groups.items() if tasks}
        self.term_count = sum(map(len, self.groups.values())) if suite.weights else len(self.groups)
        self.has_average = self.term_count > 1
        self.columns = {name: Column("group", get_short_name(name), averager.metric_format) for name in groups}
        for task in self.tasks:  # an ungrouped task has its own name as its group name
            self.columns[task] = Column("task", get_short_name(task), units.get(task, ScoreUnit()).metric_format)

    def build_blocks(self, average_column: Column) -> list[list[Column]]:
        """Return the average and the tasks, or the groups and then a block per group; last, individual metrics."""
        name_blocks = [self.tasks]
        if self.averager.weights and self.term_count > _MAX_TASK_COLUMNS:
            grouped_tasks = {task for tasks in self.groups.values() for task in tasks}
            name_blocks = [[*self.groups, *(task for task in self.tasks if task not in grouped_tasks)]]
            name_blocks += self.groups.values()
        blocks = [[self.columns[name] for name in names] for names in name_blocks]
        if self.has_average:
            blocks[0].insert(0, average_column)
        sorted_results = sorted(self.results, key=lambda result: self.tasks.index(result.task))
        metric_columns = list(
            dict.fromkeys(column for result in sorted_results for column in _build_metric_cells(result))
        )
        return [*blocks, metric_columns] if metric_columns else blocks

    def build_model_row(self, row_name: str, results: list[Result]) -> Row:
        task_cells = {result.task: Cell.from_result(result) for result in reversed(results)}  # newest overrides
        row = self._build_row(row_name, results[0].method, task_cells)
        for result in reversed(results):
            row.cells |= _build_metric_cells(result)
        costs = [result.cost for result in results if result.cost and result.cost.texts_encoded]
        if text_count := sum(cost.texts_encoded for cost in costs):
            row.seconds_per_text = sum(cost.encoding_seconds for cost in costs) / text_count
        return row

    def build_majority_row(self) -> Row | None:
        methods = {result.method for result in self.results if _has_majority_baseline(result)}
        task_cells = {}
        # A result with training rows comes last, so that its majority label takes precedence.
        for result in sorted(self.results, key=lambda result: bool(result.data.train_rows)):
            if result.majority is not None and result.method in methods:
                flags, metric_format = frozenset(result.flags) & {"partial"}, result.get_metric_format()
                task_cells[result.task] = Cell(result.majority, metric_format, flags=flags, unit_count=result.units)
        return self._build_row("majority class", "baseline", task_cells, is_baseline=True) if task_cells else None

    def compute_row_quality(self, row: Row) -> float:
        cells = list(row.cells.values()) if row.average.score is None else [row.average]
        if row.average.score is None and self.averager.unit.metrics:  # a breakdown may have another unit
            cells = [row.get_cell(self.columns[task]) for task in self.ranked_tasks]
        return compute_mean_quality(cells, self.averager.metric_format)

    def _build_row(self, model: str, method: str, task_cells: dict[str, Cell], is_baseline: bool = False) -> Row:
        cells = {self.columns[task]: cell for task, cell in task_cells.items()}
        for name, column in self.columns.items():
            if column.role == "group" and self.averager.weights:
                cells[column] = self.averager.compute_average(task_cells, name)
        return Row(model, method, cells, self.averager.compute_average(task_cells), is_baseline=is_baseline)


def _has_majority_baseline(result: Result) -> bool:
    return result.data.kind in KINDS and KINDS[result.data.kind].has_discrete_targets


def _build_metric_cells(result: Result) -> dict[Column, Cell]:
    """Return one cell per metric of `result`, if it has several."""
    metrics, cells = [name for name in result.metrics if name not in _INLINE_METRICS], {}
    labels = {"clean": f"clean of {result.data.corpus} ({result.n - (result.contaminated or 0):,} rows)"}
    for name in metrics if len(metrics) > 1 else []:
        task, metric_format = get_short_name(result.task), result.get_metric_format(name)
        layer = int(match[1]) if (match := re.fullmatch(r"layer_(\d+)", name)) else None
        column = Column("metric", f"{task} {labels.get(name, name)}", metric_format, task, layer)
        cells[column] = Cell(result.metrics[name], metric_format, result.intervals.get(name), frozenset(result.flags))
    return cells


def _flag_best_cells(rows: list[Row]) -> None:
    """Set `is_best` and `is_tied_with_best` per column. Averages must cover the same tasks as the first row's."""
    for column in {column for row in rows for column in row.cells if column.metric_format.direction != "none"}:
        cells = [row.get_cell(column) for row in rows]
        cells = [cell for cell in cells if cell.is_testable and cell.missing_tasks == cells[0].missing_tasks]
        best = max(cells, key=lambda cell: cell.quality, default=Cell())
        for cell in cells:
            cell.is_best = cell.quality == best.quality
            if not cell.is_best:
                test = run_paired_test(best.quality - cell.quality, best.resamples, cell.resamples, cell.unit_count)
                cell.is_tied_with_best = (test.p or 0) >= ALPHA
