import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

import evalharness
from evalharness.cli.options import (
    DATA_OPTIONS,
    add_options,
    build_run_arguments,
    reject_repeated_options,
    select_options,
)
from evalharness.config import get_option_names

_TOLERANCE_HELP = "The regression allowed, in points: 2, or glue/rte=3 for one task or suite. Repeatable. [default: 1]"
_UPDATE_HELP = "Write the baseline. Omitted options keep their stored values."
_WORK_OPTIONS, _RUNTIME_OPTIONS = ["tasks", *get_option_names("work")], get_option_names("runtime")


@add_options("models", "config", *_WORK_OPTIONS, *_RUNTIME_OPTIONS, *DATA_OPTIONS)
def check_baseline(
    context: Context,
    baseline: Annotated[Path, Option(metavar="FILE", help="The baseline to check against, or to write.")],
    update: Annotated[bool, Option("--update", help=_UPDATE_HELP)] = False,
    tolerance: Annotated[list[str] | None, Option(metavar="POINTS", help=_TOLERANCE_HELP)] = None,
    significant: Annotated[
        bool | None, Option("--significant/--any-fall", help="Fail only on a regression that is also significant.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write the outcomes as JUnit XML.")] = None,
    summary: Annotated[Path | None, Option(metavar="FILE", help="Also write the markdown summary to a file.")] = None,
    **options: Any,
) -> None:
    """Fail if a score has regressed from a baseline. -m replaces the baseline's model with a candidate."""
    from evalharness.common.output_files import write_report
    from evalharness.gate.formatters import render_junit, render_summary

    reject_repeated_options(context)
    tolerance_config = _parse_tolerance_config(tolerance or [], significant)
    if update:
        raise Exit(_update_baseline(baseline, tolerance_config, build_run_arguments(options)))
    for name in select_options(options, [*_WORK_OPTIONS, *DATA_OPTIONS, "config"]):
        flag = name.replace("tasks", "task").replace("_", "-")
        raise evalharness.InputError(f"the baseline defines the evaluation, so --{flag} needs --update")
    # GitHub's summary file is shared with the other commands of the step.
    is_step_summary = summary == Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))
    report_targets = [(junit, render_junit), (None if is_step_summary else summary, render_summary)]
    reports = [(path, render) for path, render in report_targets if path]
    for path, _ in reports:  # truncate, so that an interrupted run leaves no stale passing report
        write_report(path, "")
    with redirect_stdout(sys.stderr):
        results = evalharness.check(
            baseline, options["models"] or (), tolerance_config, **select_options(options, _RUNTIME_OPTIONS)
        )
    print(render_summary(results), end="")
    if summary and is_step_summary:
        with summary.open("a", encoding="utf-8") as file:
            file.write(f"\n{render_summary(results)}")
    for path, render in reports:
        write_report(path, render(results))
    raise Exit(0 if results.passed else 1)


def _update_baseline(path: Path, tolerance_config: dict[str, Any], arguments: dict[str, Any]) -> int:
    """Write the baseline to `path`, and return the exit status."""
    if arguments.get("seeds", 1) > 1:
        raise evalharness.InputError("a baseline stores one seed's predictions; remove 'seeds' from the run file")
    evaluation_spec = select_options(arguments, ["models", *_WORK_OPTIONS])
    with redirect_stdout(sys.stderr):
        failed_results = evalharness.update_baseline(
            path, evaluation_spec, tolerance_config, **select_options(arguments, _RUNTIME_OPTIONS)
        ).failed
    print(f"error: a task failed, so {path} was not written" if failed_results else f"Wrote {path}", file=sys.stderr)
    return 1 if failed_results else 0


def _parse_tolerance_config(tolerances: list[str], only_significant: bool | None) -> dict[str, Any]:
    points_by_task = {task.strip(): value.strip() for task, _, value in (text.rpartition("=") for text in tolerances)}
    if len(points_by_task) < len(tolerances):
        raise evalharness.InputError(f"--tolerance sets the same tolerance more than once: {', '.join(tolerances)}")
    tolerance_config = {
        "tolerance": points_by_task.pop("", None),
        "only_significant": only_significant,
        "tolerances": points_by_task,
    }
    return {name: value for name, value in tolerance_config.items() if value is not None}
