"""Options that several commands share."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from evalharness.common.errors import InputError
from evalharness.config import RunOptions

MODEL_HELP = (
    "A preset, Hub id, directory, vectors file, YAML file or package.module:Name. "
    "Settings follow commas, as in bert-base,pooling=cls."
)
_TASK_HELP = "A suite (glue), a task (glue/mrpc), a YAML file, a data file or a Hub dataset. [default: starter]"
# The fields of `OwnData`, each with its metavar and help.
DATA_OPTIONS = {
    "text": ("COLUMN", "the text column, by name or position. Repeat it for pairs."),
    "label": ("COLUMN", "the label column."),
    "choices": ("COLUMNS", "the choice columns, as in A,B,C,D."),
    "answer_format": ("F", "letter, zero-based, one-based or text, for multiple choice. [default: inferred]"),
    "kind": ("K", "classes, grades, or a plug-in's task kind. [default: inferred]"),
    "train": ("FILE", "a file to train on. [default: cross-validate]"),
    "label_map": ("MAP", "renames labels, as in 1:bad/2:bad/3:/4:good."),
    "encoding": ("NAME", "the files' encoding. [default: detected]"),
    "sheet": ("NAME", "the xlsx sheet. [default: the visible data sheet]"),
}
_ANNOTATIONS: dict[str, tuple[Any, Any]] = {
    "models": (list[str], Option("--model", "-m", metavar="MODEL", help=f"{MODEL_HELP} Repeatable.")),
    "tasks": (list[str], Option("--task", "--suite", "-t", metavar="TASK", help=f"{_TASK_HELP} Repeatable.")),
    "config": (Path, Option(metavar="FILE", help="A YAML run file. Other options override it.")),
    **{
        option.name: (option.type, Option(f"--{option.name.replace('_', '-')}", metavar=metavar, help=description))
        for option in fields(RunOptions)
        for metavar, description in [(option.metadata["metavar"], option.metadata["help"])]
    },
    **{
        name: (list[str] if name == "text" else str, Option(metavar=metavar, help=f"Own data: {description}"))
        for name, (metavar, description) in DATA_OPTIONS.items()
    },
}
_REPEAT_HINTS = {
    "--label": "; to score several label columns, list a task for each in a run file",
    "--choices": "; separate the columns with commas",
    "--label-map": "; separate the pairs with slashes",
}


def add_options[F: Callable[..., None]](*option_names: str) -> Callable[[F], F]:
    """Return a decorator that declares the `option_names` instead of a command's `**options`."""

    def decorate_command(command: F) -> F:
        *parameters, _ = inspect.signature(command).parameters.values()
        for name in option_names:
            value_type, option = _ANNOTATIONS[name]
            annotation = command.__annotations__[name] = Annotated[value_type | None, option]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate_command


def reject_repeated_options(context: Context) -> None:
    """Raise if a single-valued option is repeated, as the parser would keep only its last value."""
    _, _, parameters = context.command.make_parser(context).parse_args(sys.argv[2:])
    for parameter, repeat_count in Counter(parameters).items():
        is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
        if repeat_count > 1 and not parameter.multiple and not is_switch:
            flag = "/".join([parameter.opts[0], *parameter.secondary_opts])
            raise InputError(f"{flag} is passed {repeat_count} times, but takes one value{_REPEAT_HINTS.get(flag, '')}")


def select_options(options: dict[str, Any], option_names: Iterable[str]) -> dict[str, Any]:
    """Return the items of `options` that are in `option_names` and are set."""
    return {name: options[name] for name in option_names if options.get(name) not in (None, [])}


def build_run_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `evalharness.run`: the run file's values, overridden by `options`."""
    from evalharness.runner.run_config import read_run_config
    from evalharness.runner.task_registry import apply_column_options

    arguments = read_run_config(options["config"]) if options["config"] else {}
    arguments |= select_options(options, options.keys() - {"config", *DATA_OPTIONS})
    if data_options := select_options(options, DATA_OPTIONS):
        if "choices" in data_options:
            data_options["choices"] = [name.strip() for name in data_options["choices"].split(",")]
        arguments["tasks"] = apply_column_options(arguments.get("tasks", []), data_options)
    return arguments
