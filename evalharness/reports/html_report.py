"""The leaderboard as one self-contained HTML page, and its plots as an SVG file."""

import re
from typing import Any, NamedTuple

from evalharness.common.errors import InputError
from evalharness.common.safe_text import escape_control_characters
from evalharness.reports.cells import Column
from evalharness.reports.leaderboard_data import Leaderboard
from evalharness.reports.plot import Plotter
from evalharness.reports.tables import Row, Table

_MIN_HEAT_MAP_COLUMNS = 4
_MIN_HEAT_MAP_RANGE = 0.1  # a fraction of `full_scale`, so that noise is not amplified


class HeatMap(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    origin: float  # the score with zero colour intensity
    span: float  # from `origin` to the score with full intensity; negative if lower is better


def render_html(leaderboard: Leaderboard) -> str:
    plotter = Plotter()
    sections = [(table, plotter.draw_plots(table), _build_heat_map(table)) for table in leaderboard.tables]
    return _render_template("page.html", sections=sections, leaderboard=leaderboard)


def render_svg(leaderboard: Leaderboard) -> str:
    plotter = Plotter()
    if not (plots := [plot for table in leaderboard.tables for plot in plotter.draw_plots(table)]):
        raise InputError("there is nothing to plot: no ranked score has a timing, which needs uncached texts")
    return _render_template("plots.svg", plots=plots)


def sanitize_xml(text: str) -> str:
    """Replace the control characters and surrogates in `text`, which XML forbids even as character references."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", escape_control_characters(text))


def _build_heat_map(table: Table) -> HeatMap | None:
    """Return a heat map if all tasks of `table` share one metric, so that colours are comparable across columns."""
    columns = [column for column in table.blocks[0] if column.role != "average"]
    rows = [row for row in table.select_rows(columns) if not row.is_baseline]
    scores = [score for row in rows for column in columns if (score := row.get_cell(column).score) is not None]
    if not (table.shared_format and scores) or len(columns) < _MIN_HEAT_MAP_COLUMNS:
        return None
    min_score, max_score = min(scores), max(scores)
    full_scale = 1 if table.shared_format.display_scale == 100 else (max(-min_score, max_score) or 1)
    span = max(max_score - min_score, _MIN_HEAT_MAP_RANGE * full_scale)
    return (
        HeatMap(columns, rows, max_score, -span)
        if table.shared_format.sign < 0
        else HeatMap(columns, rows, min_score, span)
    )


def _render_template(template_name: str, **context: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("evalharness.reports")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return sanitize_xml(environment.get_template(template_name).render(context)) + "\n"
