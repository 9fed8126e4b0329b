"""Merges tolerances, and rejects one that would apply to scores in different units."""

from collections.abc import Collection, Mapping
from typing import Any

from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.schema import validate_schema
from evalharness.gate.baseline import ToleranceConfig
from evalharness.runner.task_registry import SelectedTasks
from evalharness.runner.validation import build_scorer

_PERCENT_UNIT: frozenset[str] = frozenset()


def validate_tolerance_units(
    config: ToleranceConfig, selected_tasks: SelectedTasks, scopes: Collection[str], has_unscoped_tolerance: bool
) -> None:
    """Require one unit under each of `scopes`: keys of `config.tolerances`, or "" for `config.tolerance`."""
    units, tasks_by_scope = {}, dict[str, list[str]]()
    for suite, task in selected_tasks:
        if (metric := build_scorer(task).primary_metric).direction != "none":
            units[task.name] = _PERCENT_UNIT if metric.display_scale == 100 else frozenset(task.metrics)
            scope = next((name for name in (task.name, task.group_name, suite.name) if name in config.tolerances), "")
            tasks_by_scope.setdefault(scope, []).append(task.name)
    for scope, task_names in tasks_by_scope.items():
        unscaled_tasks = [name for name in task_names if units[name] != _PERCENT_UNIT]
        if scope not in scopes or not unscaled_tasks:
            continue
        options = " ".join(f"--tolerance {name}=VALUE" for name in unscaled_tasks)
        if not (scope or has_unscoped_tolerance):
            raise InputError(f"{unscaled_tasks[0]} is not scored in percent; add {options}, in each task's units")
        if len({units[name] for name in (task_names if scope else units)}) > 1:
            option = f"{scope}={config.tolerances[scope]:g}" if scope else f"{config.tolerance:g}"
            raise InputError(f"--tolerance {option} is ambiguous, as the tasks' units differ; add {options}")


def merge_tolerance_config(
    stored_config: ToleranceConfig, overrides: Mapping[str, Any], selected_tasks: SelectedTasks
) -> ToleranceConfig:
    """Apply `overrides` to `stored_config`. A new tolerance replaces every stored tolerance within its scope."""
    scopes = [(suite.name, task.group_name, task.name) for suite, task in selected_tasks]
    tolerances, known_names = overrides.get("tolerances", {}), dict.fromkeys(name for scope in scopes for name in scope)
    for name in tolerances:
        if name not in known_names:
            raise build_unknown_name_error("task for a tolerance", name, known_names)
    if "tolerance" not in overrides:
        subtrees = [scope[index:] for scope in scopes for index, name in enumerate(scope) if name in tolerances]
        replaced_names = {name for subtree in subtrees for name in subtree}
        tolerances = {
            name: value for name, value in stored_config.tolerances.items() if name not in replaced_names
        } | tolerances
    return validate_schema(
        ToleranceConfig, {**dict(stored_config), **overrides, "tolerances": tolerances}, "invalid option"
    )
