"""The format-independent content of a leaderboard: overviews, suite tables and model descriptions."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from evalharness.common.errors import InputError
from evalharness.reports.cells import TIE_SYMBOL
from evalharness.reports.overview import build_overview
from evalharness.reports.result_keys import describe_models, select_latest
from evalharness.reports.tables import Table, build_tables
from evalharness.results.record import Result


class Leaderboard:
    def __init__(self, results: Iterable[Result], overview_only: bool = False) -> None:
        self.results, self._overview_only = select_latest(results), overview_only
        self.model_notes = [] if overview_only else describe_models(self.results)

    @cached_property
    def tables(self) -> list[Table]:
        suite_tables, tables_by_conditions = build_tables(self.results), defaultdict(list)
        for table in suite_tables:
            if not table.is_outdated:
                tables_by_conditions[table.conditions].append(table)
        groups = [tables for tables in tables_by_conditions.values() if sum(table.has_average for table in tables) > 1]
        if self._overview_only and not groups:
            raise InputError("an overview needs two suites or more, each with several tasks, run with the same limits")
        return [*map(build_overview, groups), *([] if self._overview_only else suite_tables)]

    @property
    def introduction(self) -> str:
        """The opening paragraph. `common.output_files` recognises a report by its first four words."""
        scales = {column.metric_format.display_scale for table in self.tables for column in table.columns}
        return (
            f"Scores are times 100{'' if scales <= {100} else ' unless their column states otherwise'}, "
            "with 95% intervals. Among rows of one protocol, bold marks the best in a column, "
            f"and {TIE_SYMBOL} scores not significantly different from the best (paired test, uncorrected)."
        )
