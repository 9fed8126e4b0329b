"""The overview table, which has one column per suite."""

from collections import defaultdict

from evalharness.reports.averages import EXCLUSION_NOTE, compute_mean_quality, select_common_unit
from evalharness.reports.cells import Cell, Column, format_legend
from evalharness.reports.tables import MAJORITY_NOTE, Row, Table


def build_overview(tables: list[Table]) -> Table:
    """Build a table of the averages of `tables`. Suites that were run under the same methods share a block."""
    rows: dict[tuple[str, str], Row] = {}
    blocks, notes = defaultdict(list), []
    for table in tables:
        if not table.has_average:
            notes.append(f"{table.title} is excluded, as it has too few tasks for a mean")
            continue
        column = Column("suite", table.title, table.columns[0].metric_format)
        missing_tasks = min((row.average.missing_tasks for row in table.rows if not row.is_baseline), key=len)
        averages = _select_averages(table, missing_tasks)
        blocks[frozenset(row.method for row, _ in averages if not row.is_baseline)].append(column)
        for row, cell in averages:
            empty_row = Row(row.model, row.method, is_baseline=row.is_baseline)
            rows.setdefault((row.model, row.method), empty_row).cells[column] = cell
        if missing_tasks:
            notes.append(f"{table.title} excludes {', '.join(missing_tasks)}")
        if table.excluded_tasks:
            notes.append(EXCLUSION_NOTE.format(f"{table.excluded_tasks} of {table.title}"))
        if table.has_evaluation_majority:
            notes.append(f"On {table.title}, the {MAJORITY_NOTE}")
    legend = format_legend(
        {flag for row in rows.values() for cell in row.cells.values() for flag in cell.flags}, "on some task, "
    )
    notes = ["A column has the mean over the same tasks for every model", *legend, *notes]
    ranking_format = select_common_unit(table.average_unit for table in tables if table.has_average).metric_format

    def get_sort_key(row: Row) -> tuple[bool, str, int, float]:
        score_count = sum(cell.score is not None for cell in row.cells.values())
        return row.is_baseline, row.method, -score_count, -compute_mean_quality(row.cells.values(), ranking_format)

    return Table("Overview", tables[0].conditions, [*blocks.values()], sorted(rows.values(), key=get_sort_key), notes)


def _select_averages(table: Table, missing_tasks: tuple[str, ...]) -> list[tuple[Row, Cell]]:
    """Return the averages that exclude exactly `missing_tasks`, and a placeholder for each model that has none."""
    complete_rows = [row for row in table.rows if row.average.missing_tasks == missing_tasks]
    averages = [(row, row.average) for row in complete_rows if row.average.score is not None]
    failed_models = {row.model for row in table.rows if any(cell.has_failed for cell in row.cells.values())}
    for row in sorted(table.rows, key=lambda row: len(row.average.missing_tasks)):
        if not row.is_baseline and all(row.model != other_row.model for other_row, _ in averages):
            averages.append((row, Cell(detail="failed" if row.model in failed_models else "too few tasks")))
    return averages
