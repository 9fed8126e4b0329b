"""A run file, and the part of it that a baseline stores."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from evalharness.backends.registry import load_presets
from evalharness.common.files import resolve_relative_path
from evalharness.common.schema import STRING_AS_LIST, Schema, read_yaml, validate_schema
from evalharness.config import build_schema
from evalharness.runner.task_registry import load_builtin_suites
from evalharness.tasks.column_inference import OwnData
from evalharness.tasks.spec import NonEmptyStrings


class _ModelTaskSelection(Schema):
    models: NonEmptyStrings
    tasks: Annotated[list[OwnData | str], STRING_AS_LIST, Field(min_length=1)] = Field(default=["starter"])


class EvaluationSpec(build_schema(_ModelTaskSelection, "work")):  # type: ignore[misc]
    """The arguments of `run` that determine the scores."""


def read_run_config(path: Path) -> dict[str, Any]:
    """Return the arguments for `run`. Paths in the run file are relative to its directory."""

    def resolve_name(name: str) -> str:
        is_builtin = name in load_presets() or name.partition("/")[0] in load_builtin_suites()
        return name if is_builtin else resolve_relative_path(name, path.parent)

    def resolve_task(task: OwnData | str) -> OwnData | str:
        if isinstance(task, str):
            return resolve_name(task)
        return task.model_copy(
            update={"path": resolve_name(task.path), "train": task.train and resolve_name(task.train)}
        )

    content = {name: value for name, value in read_yaml(path).items() if (name, value) != ("out", None)}
    if isinstance(tasks := content.get("tasks"), list):
        content["tasks"] = [
            validate_schema(OwnData, task, str(path)) if isinstance(task, dict) else task for task in tasks
        ]
    config = validate_schema(build_schema(EvaluationSpec, "run", "runtime"), content, str(path))
    arguments = {name: value for name, value in config if name in config.model_fields_set and value is not None}
    paths = {name: path.parent / value.expanduser() for name, value in arguments.items() if isinstance(value, Path)}
    models = [
        re.sub(r"^[^,:]+|(?<=corpus=)[^,]+", lambda match: resolve_name(match[0]), name) for name in config.models
    ]
    return arguments | paths | {"models": models, "tasks": list(map(resolve_task, config.tasks))}
