from collections.abc import Collection, Sequence

from typer import Typer

app = Typer(help="List the built-in models or tasks, and the installed plug-ins.", no_args_is_help=True)


@app.command("models")
def list_models() -> None:
    """List the presets that -m accepts, and the installed back ends."""
    from evalharness.backends.registry import BACKENDS, load_presets

    _print_columns([(name, preset.description, preset.source) for name, preset in load_presets().items()])
    _print_plugins("back ends", BACKENDS.plugins)


@app.command("tasks")
def list_tasks() -> None:
    """List the suites and tasks that -t accepts, and the installed task kinds and metrics."""
    from evalharness.kinds.registry import KINDS
    from evalharness.runner.task_registry import load_builtin_suites
    from evalharness.scoring.metric import PLUGIN_METRICS

    for suite in load_builtin_suites().values():
        print(f"{suite.name}: {suite.description}")
        _print_columns(
            [
                (f"  {task.name}", *map(", ".join, (task.protocols, task.metrics)), task.description)
                for task in suite.tasks
            ]
        )
    _print_plugins("task kinds", KINDS.plugins)
    _print_plugins("metrics", PLUGIN_METRICS.plugins)


def _print_plugins(heading: str, names: Collection[str]) -> None:
    if names:
        print(f"Plug-in {heading}: {', '.join(sorted(names))}")


def _print_columns(rows: Sequence[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
