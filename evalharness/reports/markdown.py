"""The leaderboard as Markdown."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalharness.common.errors import InputError
from evalharness.common.files import require_path, write_atomically
from evalharness.common.output_files import write_report
from evalharness.common.safe_text import format_inline
from evalharness.reports.leaderboard_data import Leaderboard
from evalharness.results.store import ResultStore, read_results

LEADERBOARD_NAME = "leaderboard.md"

# Markup, and text that GitHub would render as a link, a mention, an emoji or mathematics.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")
_MARKERS = "<!-- evalharness:start -->", "<!-- evalharness:end -->"
_MARKER_LINE = rb"(?m)^(?:\xef\xbb\xbf)?%b[ \t]*(?=\r?$)"


def render_markdown(leaderboard: Leaderboard) -> str:
    return f"# Leaderboard\n\n{_render_body(leaderboard, '##')}"


def write_leaderboard(store: ResultStore) -> None:
    with store.lock:
        write_report(store.directory / LEADERBOARD_NAME, render_markdown(Leaderboard(read_results(store.directory))))


def update_block(path: Path, leaderboard: Leaderboard) -> None:
    """Replace the text between the two marker lines in `path`, and preserve every other byte."""
    path = require_path(path).resolve()
    content = path.read_bytes()
    starts, ends = (list(re.finditer(_MARKER_LINE % marker.encode(), content)) for marker in _MARKERS)
    if len(starts) != 1 or len(ends) != 1 or starts[0].end() > ends[0].start():
        raise InputError(f"{path} needs one line '{_MARKERS[0]}' and, below it, one line '{_MARKERS[1]}'")
    block = f"\n{_render_body(leaderboard, '###')}".encode().replace(b"\n", b"\r\n" if b"\r\n" in content else b"\n")
    with write_atomically(path) as file:
        file.write(content[: starts[0].end()] + block + content[ends[0].start() :])


def _render_body(leaderboard: Leaderboard, heading_prefix: str) -> str:
    blocks = [leaderboard.introduction]
    for table in leaderboard.tables:
        blocks += [f"{heading_prefix} {escape_markdown(table.title)}", f"Run with {escape_markdown(table.conditions)}."]
        for columns in table.blocks:
            header, rows = ["Model", "Protocol", *(escape_markdown(column.heading) for column in columns)], []
            for row in table.select_rows(columns):
                cells = [row.get_cell(column).format_text("**{}**") for column in columns]
                rows.append([escape_markdown(row.model), escape_markdown(row.method), *cells])
            blocks.append(render_table(header, rows, left_column_count=2))
        blocks.append(render_list(table.notes))
    if leaderboard.model_notes:
        blocks += [f"{heading_prefix} Models", render_list(leaderboard.model_notes)]
    return "\n\n".join(blocks) + "\n"


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]], left_column_count: int) -> str:
    """Render already escaped cells. Columns after the first `left_column_count` are right-aligned."""
    delimiters = ["---" if index < left_column_count else "---:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, delimiters, *rows])


def render_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", format_inline(text))
