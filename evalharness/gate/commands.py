"""The CI gate: writes a baseline, and checks later runs against it."""

import tempfile
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalharness.backends.base import RuntimeOptions
from evalharness.common.errors import InputError
from evalharness.common.schema import validate_schema
from evalharness.gate.baseline import Baseline, BaselineEntry, ToleranceConfig, read_baseline, write_baseline
from evalharness.gate.dtypes import apply_baseline_dtypes
from evalharness.gate.regression_checks import CheckResult, CheckResults, build_invalid_result, check_regression
from evalharness.gate.stored_models import format_stored_reference, omit_unset_credentials
from evalharness.gate.tolerances import merge_tolerance_config, validate_tolerance_units
from evalharness.inference.adapter import Adapter
from evalharness.results.record import Results
from evalharness.runner.execute import run
from evalharness.runner.plan import resolve_models
from evalharness.runner.run_config import EvaluationSpec
from evalharness.runner.task_loader import TaskLoader
from evalharness.runner.task_registry import SelectedTasks, select_tasks
from evalharness.runner.validation import build_scorer


def update_baseline(
    path: str | Path, work: Mapping[str, Any], rules: Mapping[str, Any] = {}, **run_options: Any
) -> Results:
    """Run an evaluation and write its baseline, unless a task fails.

    Args:
        path: Baseline file. If it exists, it supplies the keys that `work` and `rules` omit, and its models' dtypes.
        work: Arguments of `run`, from `models` to `seed`.
        rules: `tolerance` in displayed points, `tolerances` by task, group or suite, and `only_significant`.
        **run_options: Other arguments of `run`, such as `device` and `data_dir`.

    Returns:
        The results. If `failed` is not empty, the baseline was not written.

    Raises:
        InputError: If an argument is invalid, no task has a score, or a task has no labels or no metric direction.
    """
    path = Path(path).expanduser()
    previous_baseline = read_baseline(path) if path.exists() else None
    spec = validate_schema(
        EvaluationSpec, (previous_baseline.run.model_dump() if previous_baseline else {}) | dict(work), "baseline"
    )
    selected_tasks = _select_tasks(spec, run_options)
    config = merge_tolerance_config(
        previous_baseline.rules if previous_baseline else ToleranceConfig(), rules, selected_tasks
    )
    has_unscoped_tolerance = "tolerance" in rules or config.tolerance != ToleranceConfig().tolerance
    validate_tolerance_units(config, selected_tasks, ["", *config.tolerances], has_unscoped_tolerance)
    models = list(dict.fromkeys(spec.models))
    adapters = _resolve_adapters(models, run_options)
    if previous_baseline:
        for index, adapter in enumerate(adapters):  # a new model inherits from the model that it replaces
            names = previous_baseline.models
            name = adapter.name if adapter.name in names else names[min(index, len(names) - 1)]
            adapters[index] = apply_baseline_dtypes(adapter, previous_baseline, name)
    model_names = [adapter.name for adapter in adapters]
    references = [format_stored_reference(model, adapters[index], index) for index, model in enumerate(models)]
    with tempfile.TemporaryDirectory() as output_directory:
        results = _run_adapters(adapters, spec, output_directory, run_options)
        if not results.failed:
            _require_checkable_scores(results)
            spec, entries = spec.model_copy(update={"models": references}), [*map(BaselineEntry.from_result, results)]
            write_baseline(path, Baseline(run=spec, rules=config, models=model_names, results=entries))
    return results


def _require_checkable_scores(results: Results) -> None:
    for result in results:
        if result.status == "unlabelled":
            raise InputError(f"{result.task} has no labels in the split '{result.data.split}', so it has no score")
        if result.get_metric_format().direction == "none":
            raise InputError(
                f"{result.task} has the metric direction 'none', so regression is undefined; omit the task"
            )
    if all(result.score is None for result in results):
        raise InputError(f"there is no score to check: {results[0].reason}")


def check(
    path: str | Path, models: Sequence[object] = (), rules: Mapping[str, Any] = {}, **run_options: Any
) -> CheckResults:
    """Rerun a baseline's evaluation, and check each score for a regression.

    Args:
        path: Baseline file, from `update_baseline`.
        models: One candidate for each of the baseline's models, in order; by default those models.
        rules: Overrides of the baseline's rules, with the keys that `update_baseline` takes.
        **run_options: Arguments of `run` that the baseline does not store, such as `device` and `data_dir`.
            `dtype` overrides the baseline's dtypes.

    Returns:
        One `CheckResult` per model and task. The `passed` property of the list is the overall outcome.

    Raises:
        InputError: If the baseline is missing or corrupt, or an argument is invalid.
    """
    baseline = read_baseline(Path(path).expanduser())
    if models and len(models) != len(baseline.models):
        raise InputError(f"pass one candidate per baseline model ({', '.join(baseline.models)}); got {len(models)}")
    selected_tasks = _select_tasks(baseline.run, run_options)
    config, tasks = (
        merge_tolerance_config(baseline.rules, rules, selected_tasks),
        {task.name: task for _, task in selected_tasks},
    )
    if new_scopes := [*rules.get("tolerances", {}), *[""] * ("tolerance" in rules)]:
        validate_tolerance_units(config, selected_tasks, new_scopes, has_unscoped_tolerance=True)
    candidates: list[tuple[object, list[str]]] = [(model, []) for model in models]
    candidates = candidates or [omit_unset_credentials(model) for model in baseline.run.models]
    adapters = _resolve_adapters([model for model, _ in candidates], run_options)
    model_names, check_results = [adapter.name for adapter in adapters], CheckResults()
    if len(model_names) != len(baseline.models):
        raise InputError(f"duplicate candidates among {', '.join(model_names)}; distinguish them with ,name=NAME")
    adapters = [apply_baseline_dtypes(adapters[index], baseline, name) for index, name in enumerate(baseline.models)]
    with tempfile.TemporaryDirectory() as output_directory:  # empty, so that no stored result is reused
        results = _run_adapters(adapters, baseline.run, output_directory, run_options)
        for baseline_name, model_name, (_, unset_variables) in zip(
            baseline.models, model_names, candidates, strict=True
        ):
            entries = {entry.task: entry for entry in baseline.results if entry.model == baseline_name}
            for result in (result for result in results if result.model == model_name):
                if entry := entries.pop(result.task, None):
                    check_result = check_regression(entry, result, build_scorer(tasks[result.task]), config)
                    check_results.append(
                        _require_no_change(check_result, unset_variables) if unset_variables else check_result
                    )
                else:
                    check_results.append(
                        build_invalid_result(model_name, "the task is not in the baseline", None, result)
                    )
            for entry in entries.values():
                check_results.append(build_invalid_result(model_name, "the task is missing from the run", entry, None))
    return check_results


def _require_no_change(check_result: CheckResult, unset_variables: list[str]) -> CheckResult:
    """Invalidate `check_result` on any change: without `unset_variables`, the model may not be the baseline's."""
    if check_result.passed and not (
        check_result.flips or (check_result.change and abs(check_result.change.value) > 1e-6)
    ):
        return check_result
    reason = f"the model ran without a setting; set {' and '.join(unset_variables)}"
    return replace(check_result, outcome="invalid", reason="; ".join(filter(None, [check_result.reason, reason])))


def _resolve_adapters(models: Sequence[object], run_options: Mapping[str, Any]) -> list[Adapter]:
    """Resolve `models`, and disable the cache for each model that could change without changing its cache key."""
    runtime_options = {name: run_options.get(name) for name in RuntimeOptions.model_fields}
    adapters = list(
        map(copy, resolve_models(models, validate_schema(RuntimeOptions, runtime_options, "invalid option")))
    )
    for adapter in adapters:
        adapter.engine.uses_cache = adapter.engine.backend.has_content_revision
    return adapters


def _run_adapters(
    adapters: list[Adapter], spec: EvaluationSpec, output_directory: str, options: Mapping[str, Any]
) -> Results:
    """Call `run` and empty `adapters`, so that each model's memory is freed after its tasks."""
    arguments: dict[str, Any] = dict(spec) | {"models": (adapters.pop(0) for _ in range(len(adapters)))}
    return run(**arguments, out=output_directory, **options)


def _select_tasks(spec: EvaluationSpec, run_options: Mapping[str, Any]) -> SelectedTasks:
    return select_tasks(spec.tasks, TaskLoader(run_options.get("data_dir"), spec.seed))
