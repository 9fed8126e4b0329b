import json
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Context, Exit, Option

import evalharness
from evalharness.cli.options import DATA_OPTIONS, add_options, build_run_arguments, reject_repeated_options
from evalharness.config import RunOptions, get_option_names


@add_options("models", "tasks", "config", *get_option_names("work", "run", "runtime"), *DATA_OPTIONS)
def run_tasks(
    context: Context,
    as_json: Annotated[bool, Option("--json", help="Print the results as a JSON list, and nothing else.")] = False,
    **options: Any,
) -> None:
    """Score models on tasks and write a leaderboard."""
    reject_repeated_options(context)
    arguments = build_run_arguments(options)
    if "models" not in arguments:
        raise evalharness.InputError("specify a model with -m, or a run file with --config")
    with redirect_stdout(sys.stderr):  # a user's model may print
        results = evalharness.run(**arguments, distributed=True)
    if not results:  # under `accelerate launch`, only rank 0 has results
        return
    if as_json:
        print(json.dumps([result.model_dump(mode="json", exclude={"resamples"}) for result in results], indent=1))
    else:
        from evalharness.reports.terminal import print_tables

        print_tables(results)
    print(f"Wrote {arguments.get('out', RunOptions.out) / 'leaderboard.md'}", file=sys.stderr)
    if results.failed:
        print(f"error: {len(results.failed)} of {len(results)} tasks failed", file=sys.stderr)
        raise Exit(1)
