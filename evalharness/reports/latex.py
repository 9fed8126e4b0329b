"""The leaderboard as LaTeX, for the booktabs package."""

import re
from dataclasses import replace
from itertools import batched

from evalharness.common.safe_text import format_inline
from evalharness.reports.cells import Cell, Column
from evalharness.reports.leaderboard_data import Leaderboard
from evalharness.reports.tables import Table

_COMMANDS = "textbackslash textasciitilde textasciicircum textless textgreater textbar textquotedbl textasciigrave"
_ESCAPES = {
    **{char: rf"\{name}{{}}" for char, name in zip('\\~^<>|"`†‡§¶', f"{_COMMANDS} dag ddag S P".split(), strict=True)},
    **{"◊": r"$\diamond$", "±": r"$\pm$", "∅": r"$\emptyset$", "≈": r"$\approx$", "…": r"$\ldots$"},
    **{char: rf"\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # a preceding \\ would parse [ and * as its arguments
}
_MAX_COLUMNS = 4  # more score columns with intervals would exceed the page width


def render_latex(leaderboard: Leaderboard) -> str:
    blocks = ["% evalharness report", _escape_latex(leaderboard.introduction)]
    for table in leaderboard.tables:
        blocks.append(rf"\paragraph{{{_escape_latex(table.title)}}} Run with {_escape_latex(table.conditions)}.")
        blocks += [_render_tabular(table, [*batch]) for block in table.blocks for batch in batched(block, _MAX_COLUMNS)]
        blocks += map(_render_note, table.notes)
    if leaderboard.model_notes:
        blocks += [r"\paragraph{Models}\mbox{}", *map(_render_note, leaderboard.model_notes)]
    return "\n\n".join(blocks) + "\n"


def _render_note(text: str) -> str:
    return rf"{{\footnotesize\noindent {_escape_latex(text)}\par}}"


def _render_tabular(table: Table, columns: list[Column]) -> str:
    rows = [["Model", "Protocol", *(_escape_latex(column.heading) for column in columns)]]
    for row in table.select_rows(columns):
        rows.append([*map(_escape_latex, (row.model, row.method)), *map(_render_cell, map(row.get_cell, columns))])
    header, *lines = (" & ".join(cells) + r" \\" for cells in rows)
    opening = rf"\begin{{center}}\scriptsize\begin{{tabular}}{{ll{'r' * len(columns)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}\end{center}"])


def _render_cell(cell: Cell) -> str:
    """Render `cell` with its interval below its score, to reduce the column width."""
    score = re.sub("«(.*)»", r"\\textbf{\1}", _escape_latex(replace(cell, interval=None).format_text("«{}»")))
    return rf"\shortstack[r]{{{score} \\ {_escape_latex(cell.interval_text)}}}" if cell.interval else score


def _escape_latex(text: str) -> str:
    return format_inline(text).translate(str.maketrans(_ESCAPES))
