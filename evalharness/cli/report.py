from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

import evalharness
from evalharness.cli.options import reject_repeated_options

Format = Literal["md", "html", "csv", "latex", "svg"]
_SUFFIXES = {".md": "md", ".html": "html", ".htm": "html", ".csv": "csv", ".tex": "latex", ".svg": "svg"}


def report_results(
    context: Context,
    directories: Annotated[
        list[Path] | None, Argument(metavar="DIR...", help="Directories that 'run' wrote to. [default: results]")
    ] = None,
    format_: Annotated[
        Format | None, Option("--format", help="svg contains only the plots. [default: --out's suffix, or md]")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="FILE", help="Write to a file. [default: print]")
    ] = None,
    update: Annotated[Path | None, Option(metavar="FILE", help="Replace the marked block of a markdown file.")] = None,
    overview: Annotated[bool, Option("--overview", help="Show only the suites' averages.")] = False,
) -> None:
    """Build a leaderboard from stored results."""
    reject_repeated_options(context)
    from evalharness.common.output_files import write_report
    from evalharness.reports.leaderboard_data import Leaderboard
    from evalharness.reports.markdown import update_block

    results = evalharness.Results()
    for directory in directories or [Path("results")]:
        if not (directory_results := evalharness.read_results(directory)):
            raise evalharness.InputError(f"{directory} contains no results")
        results += directory_results
    if update:
        if output_path or format_ not in (None, "md"):
            raise evalharness.InputError(f"--update writes markdown to {update}; omit --out and --format")
        update_block(update, Leaderboard(results, overview))
    elif output_path:
        if not (output_format := format_ or _SUFFIXES.get(output_path.suffix.lower())):
            raise evalharness.InputError(
                f"{output_path}: pass --format, or use one of the suffixes {', '.join(_SUFFIXES)}"
            )
        write_report(output_path, evalharness.leaderboard(results, output_format, overview=overview))
    else:
        print(evalharness.leaderboard(results, format_ or "md", overview=overview), end="")
