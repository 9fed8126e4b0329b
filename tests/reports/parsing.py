"""Parsers for rendered reports."""

import re
from pathlib import Path


def parse_tables(page=None):
    """Return each suite's table, with its blocks merged, as {(model, protocol): {column: cell}}."""
    page = page or Path("results/leaderboard.md").read_text("utf-8")
    tables = []
    for section in page.partition("\n## Models\n")[0].split("\n## ")[1:]:
        tables.append(table := {})
        for block in (block for block in section.split("\n\n") if block.startswith("|")):
            header, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in block.splitlines())
            for row in rows:
                table.setdefault((row[0], row[1]), {}).update(zip(header[2:], row[2:], strict=True))
    return tables


def parse_score(cell):
    return float(cell.split()[0].strip("*"))


def parse_plot_series(plot):
    """Return the name, number, colour, x and y of each series in the SVG element `plot`, in legend order."""
    groups = {group.get("id").split("-", 2)[2]: group for group in plot.iterfind(".//{*}g[@id]")}
    series = []
    for number in (key.removeprefix("name-") for key in groups if key.startswith("name-")):
        marker, legend_marker = groups[f"marker-{number}"], groups[f"legend-{number}"]
        text, style = marker.find("{*}text"), marker.find(".//{*}path").get("style")
        assert text.text == legend_marker.findtext("{*}text") and style == legend_marker.find(".//{*}path").get("style")
        name, colour = groups[f"name-{number}"].findtext("{*}text"), re.search(r"fill: (#\w+)", style)[1]
        series.append((name, text.text, colour, float(text.get("x")), float(text.get("y"))))
    return series
