"""Matplotlib plots of scores against encoding time and against layer index."""

import io
import math
import re
import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from evalharness.common.safe_text import format_inline
from evalharness.reports.cells import Cell
from evalharness.reports.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = "#2a72d4", "#c9540a", "#1a8a4a", "#a44ec2", "#d1304f", "#0c8694", "#8a7200", "#6b7685", "#c23d8e"
_MAX_NAME_LENGTH = 36
# The dark theme in templates/plot.svg selects elements by the colours that are set here.
_STYLE = {
    **dict.fromkeys(["axes.labelcolor", "xtick.color", "ytick.color"], "#59636e"),
    **dict.fromkeys(["axes.edgecolor", "grid.color"], "#dde1e6"),
    **{"text.color": "#1c2128", "text.parse_math": False, "font.size": 13, "font.sans-serif": ["DejaVu Sans"]},
    **{"axes.grid": True, "axes.formatter.useoffset": False, "axes.ymargin": 0.1, "svg.fonttype": "none"},
}

type Series = tuple[str, dict[float, Cell]]  # a name, and its cells by x coordinate


class Plot(NamedTuple):
    title: str
    width: float
    height: float
    content: str  # the children of the <svg> element


class Plotter:
    """Draws the plots of one document, in which element ids are unique and each model has one number and colour."""

    def __init__(self) -> None:
        self._series_numbers: dict[str, int] = {}
        self._plot_count = 0

    def draw_plots(self, table: Table) -> list[Plot]:
        """Plot the first column of `table` against time for each method, and per-layer scores against depth."""
        plots, column, rows_by_method = [], table.columns[0], defaultdict(list)
        for row in table.rows:
            if row.seconds_per_text and row.get_cell(column).score is not None and column.metric_format.sign:
                rows_by_method[row.method].append((row.model, 1000 * row.seconds_per_text, row.get_cell(column)))
        for method, points in rows_by_method.items():
            missing_tasks = min((cell.missing_tasks for *_, cell in points), key=len)  # plot only comparable averages
            series = [(model, {x: cell}) for model, x, cell in points if cell.missing_tasks == missing_tasks]
            plots.append(self._draw_plot(f"{table.title}: {column.label.lower()} under {method}", series))

        layer_columns = [column for column in table.columns if column.layer is not None]
        for task in dict.fromkeys(column.task for column in layer_columns):
            layers = {column: float(column.layer or 0) for column in layer_columns if column.task == task}
            series = []
            for row in table.rows:
                if cells := {x: row.cells[column] for column, x in layers.items() if column in row.cells}:
                    series.append((f"{row.model.replace(',layer=all', '')}, {row.method}", cells))
            plots.append(self._draw_plot(f"{table.title}: {task}, by layer", series, has_time_axis=False))
        return plots

    def _draw_plot(self, title: str, series: list[Series], has_time_axis: bool = True) -> Plot:
        from matplotlib import style
        from matplotlib.figure import Figure

        cells = [cell for _, points in series for cell in points.values()]
        title += " (partial data)" * any("partial" in cell.flags for cell in cells)
        id_prefix, buffer = f"plot-{self._plot_count}", io.StringIO()
        self._plot_count += 1
        # The SVG back end reads its options only from rcParams; the context restores the caller's values.
        with style.context(["default", _STYLE, {"svg.hashsalt": id_prefix}]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the viewer's fonts render the text
            axes = (figure := Figure(figsize=(9, 4.5))).subplots()
            axes.set_title(_sanitize_label(title), loc="left", y=1, pad=12, size=13, weight="bold")
            axes.set_ylabel("\n".join(["Score, with its 95% interval", *cells[0].metric_format.qualifiers]))
            _configure_x_axis(axes, [x for _, points in series for x in points], has_time_axis)
            for rank, (name, points) in enumerate(sorted(series, key=lambda item: -item[1][max(item[1])].quality)):
                series_number = self._series_numbers.setdefault(name, len(self._series_numbers) + 1)
                _draw_series(axes, name, points, series_number, rank)
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(buffer, format="svg", bbox_inches="tight", metadata=metadata)
        match = re.search(r'(?s)viewBox="0 0 (\S+) (\S+)".*?>(.*)</svg>', buffer.getvalue())
        assert match
        return Plot(title, float(match[1]), float(match[2]), match[3].replace('<g id="', f'<g id="{id_prefix}-'))


def _configure_x_axis(axes: "Axes", x_values: list[float], has_time_axis: bool) -> None:
    if has_time_axis:
        min_exponent, max_exponent = (
            math.floor(math.log10(min(x_values)) - 0.05),
            math.ceil(math.log10(max(x_values)) + 0.05),
        )
        axes.set(xscale="log", xlim=(10.0**min_exponent, 10.0**max_exponent), xlabel="Milliseconds per text")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.set_xlabel("Layer (0 is the embeddings)")
        axes.locator_params("x", integer=True, nbins=16)


def _draw_series(axes: "Axes", name: str, points: dict[float, Cell], series_number: int, rank: int) -> None:
    """Draw `points` with their intervals, a marker with `series_number` on the last point, and legend entry `rank`."""
    colour, last_cell = _COLOURS[(series_number - 1) % len(_COLOURS)], points[max(points)]
    scale = last_cell.metric_format.display_scale
    scores = {x: scale * (cell.score or 0) for x, cell in sorted(points.items())}
    axes.plot(list(scores), list(scores.values()), color=colour, gid=f"line-{series_number}")
    for x, cell in points.items():
        if cell.interval:
            axes.plot([x, x], [scale * bound for bound in cell.interval], color=colour)

    def draw_marker(**position: Any) -> None:
        circle = {"boxstyle": "circle,pad=0.25", "facecolor": colour, "edgecolor": "white"}
        axes.annotate(str(series_number), ha="center", va="center", size=11, color="#fefefe", bbox=circle, **position)

    # Names are drawn in a legend, because labels next to nearby points would be ambiguous.
    label = name if len(name) <= _MAX_NAME_LENGTH else f"…{name[1 - _MAX_NAME_LENGTH :]}"
    label = _sanitize_label(label) + " (trained on this data)" * ("trained_on" in last_cell.flags)
    legend_y = 0.96 - 0.09 * rank
    draw_marker(xy=(max(scores), scores[max(scores)]), gid=f"marker-{series_number}")
    draw_marker(xy=(1.055, legend_y), xycoords="axes fraction", gid=f"legend-{series_number}")
    axes.text(1.085, legend_y, label, va="center", transform=axes.transAxes, gid=f"name-{series_number}")


def _sanitize_label(text: str) -> str:
    """Return `text` on one line, without the lone surrogates that Matplotlib's font code rejects."""
    return format_inline(text).encode(errors="replace").decode()
