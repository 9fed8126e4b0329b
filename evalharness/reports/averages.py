"""Suite averages, each of which covers the tasks that are scored in one unit."""

from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np

from evalharness.reports.cells import Cell, get_short_name
from evalharness.results.comparability import ScoreUnit
from evalharness.results.record import MetricFormat, SuiteInfo
from evalharness.scoring.intervals import compute_percentile_interval

EXCLUSION_NOTE = "Not averaged, as an average covers only scores in one unit, with one direction and scale: {}"


def select_common_unit(units: Iterable[ScoreUnit]) -> ScoreUnit:
    """Return the unit that all `units` share, or else the default."""
    distinct_units = set(units)
    return distinct_units.pop() if len(distinct_units) == 1 else ScoreUnit()


def compute_mean_quality(cells: Iterable[Cell], metric_format: MetricFormat) -> float:
    """Return a ranking key: the mean quality of the `cells` that have a score in `metric_format`."""
    qualities = [cell.quality for cell in cells if cell.score is not None and cell.metric_format == metric_format]
    return fmean(qualities or [-np.inf])


class SuiteAverager:
    """Selects the tasks that the average of `suite` covers, from the `units` of its scored tasks."""

    def __init__(self, suite: SuiteInfo, units: Mapping[str, ScoreUnit]) -> None:
        candidates = {task: unit for task, unit in units.items() if task not in suite.diagnostics}
        self.unit = select_common_unit((candidates or units).values())
        self.metric_format = self.unit.metric_format
        self.excluded_tasks = [
            task for task, unit in candidates.items() if unit != self.unit or unit.metric_format.direction == "none"
        ]
        self.weights = suite.weights
        self.groups: dict[str, list[str]] = {}
        for task, group in suite.groups.items():
            if task not in suite.diagnostics and task not in self.excluded_tasks:
                self.groups.setdefault(group, []).append(task)

    def compute_average(self, cells: Mapping[str, Cell], group: str | None = None) -> Cell:
        """Average `cells`, keyed by task, over the suite or one `group`.

        Without weights, a group counts once, and only if all its tasks are scored. With weights, each task counts.
        """
        groups = self.groups if group is None else {group: self.groups[group]}
        terms = [[task] for tasks in groups.values() for task in tasks] if self.weights else list(groups.values())
        complete_terms = [tasks for tasks in terms if all(task in cells and cells[task].is_testable for task in tasks)]
        task_weights = {task: self.weights.get(task, 1) / len(tasks) for tasks in complete_terms for task in tasks}
        missing_names = []
        for name, tasks in groups.items():
            missing_names += (
                [task for task in tasks if task not in task_weights] if task_weights.keys() & tasks else [name]
            )
        average = Cell(metric_format=self.metric_format, missing_tasks=tuple(map(get_short_name, missing_names)))
        if complete_terms:
            task_cells, weights = [cells[task] for task in task_weights], list(task_weights.values())
            average.score = fmean([cell.score or 0.0 for cell in task_cells], weights)
            average.flags = frozenset(flag for cell in task_cells for flag in cell.flags)
            average.detail = f"({len(complete_terms)} of {len(terms)})" if missing_names else ""
            average.unit_count = min(cell.unit_count for cell in task_cells)
            resamples = [cell.resamples for cell in task_cells if cell.resamples is not None]
            if len(resamples) == len(task_cells):
                average.resamples = mean_resamples = np.average(resamples, axis=0, weights=weights)
                average.interval = compute_percentile_interval(mean_resamples)
        return average
