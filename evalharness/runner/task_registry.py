"""Resolves task references to suites and tasks."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from evalharness.common.errors import InputError, build_unknown_name_error, format_suggestion
from evalharness.common.files import resolve_relative_path
from evalharness.common.schema import YAML_SUFFIXES, read_packaged_yaml, read_yaml, validate_schema
from evalharness.common.tables.data_files import detect_format
from evalharness.kinds.registry import infer_suite, parse_task
from evalharness.tasks.column_inference import OwnData
from evalharness.tasks.data_reader import DataReader
from evalharness.tasks.spec import Suite, SuiteFile, TaskSpec
from evalharness.tasks.task_inference import UserDataset

type TaskReference = str | Path | OwnData
type SelectedTasks = list[tuple[Suite, TaskSpec]]


@cache
def load_builtin_suites() -> dict[str, Suite]:
    files = read_packaged_yaml("evalharness.suites")
    for name, content in files.items():
        content.setdefault("name", name)
        content.setdefault("defaults", {}).setdefault("as_published", True)
    return {name: _build_suite(content, name) for name, content in files.items()}


def select_tasks(references: Sequence[TaskReference], reader: DataReader) -> SelectedTasks:
    """Return the tasks that `references` select, deduplicated and in order."""
    tasks_by_name: dict[str, tuple[Suite, TaskSpec]] = {}
    for reference in references:
        for suite, task in _resolve_reference(_parse_own_data(reference) or str(reference), reader):
            if tasks_by_name.setdefault(task.name, (suite, task))[1] != task:
                raise InputError(
                    f"{getattr(reference, 'path', reference)} and an earlier task are both named '{task.name}'; "
                    "rename one, or set 'name' in a run file or a suite file"
                )
    return list(tasks_by_name.values())


def apply_column_options(references: Sequence[TaskReference], options: Mapping[str, Any]) -> list[TaskReference]:
    """Set `options` on each of `references` that names a data file or a Hub dataset."""
    datasets = list(map(_parse_own_data, references))
    if not any(datasets):
        flag = next(iter(options)).replace("_", "-")
        raise InputError(f"--{flag} requires a data file or a Hub dataset, passed with -t")
    return [
        validate_schema(OwnData, {**dict(dataset), **options}, "invalid option") if dataset else reference
        for reference, dataset in zip(references, datasets, strict=True)
    ]


@cache
def _index_builtin_tasks() -> dict[str, SelectedTasks]:
    tasks_by_name = defaultdict(list)
    for suite in load_builtin_suites().values():
        for task in suite.tasks:
            for name in [task.name] if task.by_name_only else dict.fromkeys([suite.name, task.group_name, task.name]):
                tasks_by_name[name].append((suite, task))
    return dict(tasks_by_name)


def _parse_own_data(reference: TaskReference) -> OwnData | None:
    if isinstance(reference, OwnData):
        return reference
    name = str(reference)
    if name.lower().endswith(YAML_SUFFIXES) or name.lower() in _index_builtin_tasks():
        return None
    if detect_format(name) or Path(name.partition(":")[0]).expanduser().exists():
        return OwnData(name)
    owner, slash, _ = name.partition("/")
    return OwnData(name) if slash and not format_suggestion(owner, load_builtin_suites()) else None  # not "glu/mrpc"


def _resolve_reference(reference: str | OwnData, reader: DataReader) -> SelectedTasks:
    if isinstance(reference, OwnData):
        suite = infer_suite(UserDataset(reference, reader))
        if suite.name.lower() in load_builtin_suites():  # its results must not be mistaken for the benchmark's
            suite = infer_suite(UserDataset(reference.model_copy(update={"name": f"own-{suite.name}"}), reader))
    elif reference.lower().endswith(YAML_SUFFIXES):
        path = Path(reference).expanduser()
        content = {"name": "-".join(re.findall(r"\w+", path.stem))} | read_yaml(path)
        suite = _build_suite(content, str(path), path.parent)
        if suite.name.lower() in load_builtin_suites():
            raise InputError(f"{path}: '{suite.name}' is a built-in suite; set a different 'name'")
    elif reference.lower() in _index_builtin_tasks():
        return _index_builtin_tasks()[reference.lower()]
    else:
        hint = "Pass a name from 'evalharness list tasks', a file or a Hub dataset"
        raise build_unknown_name_error("task", reference, _index_builtin_tasks(), hint)
    return [(suite, task) for task in suite.tasks if not task.by_name_only]


def _build_suite(content: dict[str, Any], location: str, directory: Path | None = None) -> Suite:
    def resolve_path(name: str) -> str:
        assert directory
        is_path = name.startswith((".", "~")) or bool(detect_format(name))
        path = resolve_relative_path(name, directory.absolute(), is_path)
        return str(Path(path).resolve()) if Path(path).is_absolute() else name

    suite_file, tasks = validate_schema(SuiteFile, content, location), []
    for name, task_overrides in suite_file.tasks.items():
        task_fields = suite_file.defaults | (task_overrides or {}) | {"name": f"{suite_file.name}/{name}"}
        if task_fields.get("config") == "{task}":
            task_fields["config"] = name
        task = parse_task(task_fields, task_location := f"{location}, task '{name}'")
        if suite_file.average == "rows" and task.split not in task.sizes:
            raise InputError(f"{task_location}: an average over rows requires the 'sizes' of the split '{task.split}'")
        tasks.append(task.resolve_paths(resolve_path) if directory else task)
    signatures = {task.name: task.example_signature for task in tasks}
    for task in tasks:
        if task.train_task and signatures.get(f"{suite_file.name}/{task.train_task}") != task.example_signature:
            raise InputError(
                f"{location}: the 'train_task' of {task.name} must be a task of this suite with the same example schema"
            )
    return Suite(
        suite_file.name, suite_file.title or suite_file.name, tasks, suite_file.description, suite_file.average
    )
