from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import evalharness
from evalharness.cli.options import reject_repeated_options


def compare_models(
    context: Context,
    directory: Annotated[Path, Argument(metavar="DIR", help="A directory that 'run' wrote to.")],
    model_a: Annotated[str, Argument(metavar="MODEL_A")],
    model_b: Annotated[str, Argument(metavar="MODEL_B")],
    tasks: Annotated[
        list[str] | None, Option("--task", "--suite", "-t", metavar="TASK", help="Only these suites or tasks.")
    ] = None,
    protocol_a: Annotated[str | None, Option(metavar="P", help="Only MODEL_A's results under this protocol.")] = None,
    protocol_b: Annotated[str | None, Option(metavar="P", help="Only MODEL_B's results under this protocol.")] = None,
    examples: Annotated[int, Option(metavar="N", min=0, help="Show N examples per task and model.")] = 3,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every example whose predictions differ.")] = False,
) -> None:
    """Test whether two models' scores differ significantly."""
    reject_repeated_options(context)
    from evalharness.reports.comparison_markdown import render_comparisons

    results = evalharness.read_results(directory)
    if not results:
        raise evalharness.InputError(f"{directory} contains no results")
    comparisons = evalharness.compare(results, model_a, model_b, tasks=tasks or (), protocols=(protocol_a, protocol_b))
    if as_json:
        import json

        content = json.loads(json.dumps(comparisons, default=vars), parse_constant=lambda _: None)  # NaN becomes null
        print(json.dumps(content, indent=1))
    else:
        print(render_comparisons(comparisons, examples), end="")
