"""The public `leaderboard` function, which dispatches on the output format."""

from collections.abc import Iterable

from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.reports.csv_report import render_csv
from evalharness.reports.html_report import render_html, render_svg
from evalharness.reports.latex import render_latex
from evalharness.reports.leaderboard_data import Leaderboard
from evalharness.reports.markdown import render_markdown
from evalharness.results.record import Result

_RENDERERS = {"md": render_markdown, "html": render_html, "csv": render_csv, "latex": render_latex, "svg": render_svg}


def leaderboard(results: Iterable[Result], format: str = "md", *, overview: bool = False) -> str:
    """Render results as a leaderboard.

    Args:
        results: Results from `run` or `read_results`. Among duplicates, the newest is used.
        format: "md", "html", "csv", "latex", or "svg" for the plots only.
        overview: Whether to show only the suite averages. Not available for "csv" and "svg".

    Returns:
        The text of the document.

    Raises:
        InputError: If `format` is unknown, or `results` are insufficient for the requested overview or plots.
    """
    if format not in _RENDERERS:
        raise build_unknown_name_error("format", format, _RENDERERS)
    if overview and format in ("csv", "svg"):
        raise InputError(f"there is no overview in {format}; choose md, html or latex")
    return _RENDERERS[format](Leaderboard(results, overview))
