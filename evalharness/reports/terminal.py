"""Terminal output. Tables are transposed, because a suite's tasks exceed the terminal width."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import batched, groupby

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from evalharness.common.safe_text import escape_control_characters
from evalharness.reports.cells import FLAG_LEGEND, TIE_SYMBOL, Cell, Column
from evalharness.reports.result_keys import select_latest
from evalharness.reports.tables import Row, Table, build_tables
from evalharness.results.record import Result

_COLUMN_WIDTH = 24


def format_result_line(result: Result, reused: bool) -> str:
    """Return the progress line for `result`. `reused` is whether it was read from the store."""
    outcome = replace(Cell.from_result(result), flags=frozenset()).format_text()
    notes = result.get_metric_format().qualifiers + [
        flag.replace("_", " ") for flag in FLAG_LEGEND if flag in result.flags
    ]
    if reused:
        notes.append("cached result")
    elif result.cost:
        notes.append(f"{result.cost.seconds:.1f} s")
    line = f"{result.model}  {result.task}  {result.method}  {outcome}"
    return line + (f": {result.reason}" if result.reason else "") + (f"  ({', '.join(notes)})" if notes else "")


def print_tables(results: Iterable[Result]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # do not wrap output to a file or pipe
    for table in build_tables(select_latest(results)):
        console.print(_build_text(f"\n{table.title}", "bold"), _build_text(f"({table.conditions})"))
        heading_width = max(len(column.heading) for column in table.columns)
        for rows in _group_by_method(table):
            for batch in batched(rows, max((console.width - heading_width - 2) // _COLUMN_WIDTH, 1)):
                console.print(_build_grid(table.columns, batch))
        has_ties = any(row.get_cell(column).is_tied_with_best for column in table.columns for row in table.rows)
        for note in [f"{TIE_SYMBOL} not significantly different from the best (paired test)"] * has_ties + table.notes:
            console.print(_build_text(note, "dim"), soft_wrap=True)


def _group_by_method(table: Table) -> list[list[Row]]:
    """Group the rows of `table`. The majority-class row joins the first group that has all its columns."""
    groups = [list(rows) for _, rows in groupby(table.rows, lambda row: row.method)]
    if groups[-1][0].is_baseline:
        [baseline] = groups.pop()
        matches = (rows for rows in groups if {column for row in rows for column in row.cells} >= set(baseline.cells))
        next(matches, groups[0]).append(baseline)
    return groups


def _build_grid(columns: list[Column], rows: tuple[Row, ...]) -> rich.table.Table:
    headers = [rich.table.Column(_build_text(f"{row.model}\n{row.method}"), overflow="fold") for row in rows]
    grid = rich.table.Table("", *headers, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for column in columns:
        cells = [row.get_cell(column) for row in rows]
        if any(texts := [_build_text(cell.format_text(), "bold" * cell.is_best) for cell in cells]):
            grid.add_row(_build_text(column.heading), *texts)
    return grid


def _build_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)
