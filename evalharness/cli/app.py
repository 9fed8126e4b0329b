"""The `evalharness` command. Commands import their dependencies lazily, which keeps `--help` fast."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from evalharness.cli import cache, check, compare, encode, list_commands, report, run, train
from evalharness.common.errors import DistributedError, InputError, format_error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("run")(run.run_tasks)
app.command("report")(report.report_results)
app.command("compare")(compare.compare_models)
app.command("check")(check.check_baseline)
app.command("encode")(encode.encode_file)
app.command("train")(train.train_model)
app.add_typer(list_commands.app, name="list")
app.add_typer(cache.app, name="cache")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"evalharness {version('evalharness')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compare text vectors, from TF-IDF to transformers, on standard benchmarks."""


def _skip_final_garbage_collection() -> None:
    """Skip the collection of torch's and transformers' objects at exit, which takes two seconds."""
    gc.freeze()
    if "triton" in sys.modules and sys.stderr is sys.__stderr__:
        # triton's C extension would list the frozen objects as leaks on descriptor 2. Keep `sys.stderr` working.
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    atexit.register(_skip_final_garbage_collection)  # registered first, so that it runs after the libraries' handlers
    # Importing torch and transformers allocates a million long-lived objects. Scanning them for
    # cycles repeatedly takes more than a second.
    gc.set_threshold(500_000, 10, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page cannot encode the symbols in tables
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="evalharness")
    except (InputError, OSError, DistributedError) as error:
        print(f"error: {format_error(error)}", file=sys.stderr)
        sys.exit(1 if isinstance(error, DistributedError) else 2)
