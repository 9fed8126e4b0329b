"""Executes a run: loads each model once, and skips stored results."""

import gc
import traceback
import weakref
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from evalharness.backends.base import RuntimeOptions
from evalharness.common import progress
from evalharness.common.errors import DistributedError, ModelLoadError, NotApplicable, format_error
from evalharness.common.output_files import require_replaceable_report
from evalharness.common.safe_text import redact_secrets
from evalharness.common.schema import Schema, validate_schema
from evalharness.config import RunOptions, build_schema, get_option_names
from evalharness.inference.adapter import Adapter
from evalharness.inference.distributed import join_process_group, register_engines, serve_requests
from evalharness.protocols.session import ModelSession
from evalharness.reports.markdown import LEADERBOARD_NAME, write_leaderboard
from evalharness.reports.terminal import format_result_line
from evalharness.results.record import Result, Results
from evalharness.results.store import ResultStore
from evalharness.runner.plan import Plan, PlannedTask, build_plan, resolve_models
from evalharness.runner.repeated_runs import predict_variants
from evalharness.runner.resource_monitor import ResourceMonitor
from evalharness.runner.result_builder import (
    build_prediction_columns,
    build_scored_result,
    create_pending_result,
    finish_result,
)
from evalharness.tasks.column_inference import OwnData
from evalharness.tasks.submission import format_submission


def run(
    models: Iterable[object] | Mapping[str, object] | object,
    tasks: Iterable[str | Path | OwnData] | str | Path | OwnData = ("starter",),
    *,
    protocol: str | None = None,
    shots: int | None = None,
    split: str | None = None,
    limit: int | None = None,
    train_limit: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    save_models: bool = False,
    shortcuts: bool = False,
    contamination: str | Path | None = None,
    data_dir: str | Path | None = None,
    out: str | Path = "results",
    device: str | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
    distributed: bool = False,
    quiet: bool = False,
) -> Results:
    """Score every model on every task, store the results, and rewrite the leaderboard. Stored results are reused.

    Args:
        models: One or more models, in any form that `load` accepts. A mapping's keys are the model names.
        tasks: One or more suites, tasks, suite files, data files, Hub datasets or `OwnData`.
        protocol: The protocol; by default, each task's first protocol that the model supports.
        shots: The number of few-shot examples; by default, the task's.
        split: The split to score; by default, the task's.
        limit: Score a seeded slice of about this many rows per task.
        train_limit: Train on a seeded slice of about this many rows.
        seed: Seeds slices, folds, shots and training.
        seeds: Train this many times, and report the mean and the standard deviation.
        save_models: Save fine-tuned models with their results.
        shortcuts: Also probe the second text of each pair alone.
        contamination: A corpus file. The rows that share no 13-gram with it are also scored separately.
        data_dir: A directory of `<org>/<name>` datasets to use instead of the Hub; by default, `EVALHARNESS_DATA`.
        out: The directory for the results and `leaderboard.md`.
        device: A torch device, or "auto"; by default, the fastest available device.
        dtype: "float32", "float16" or "bfloat16"; by default, the checkpoint's on a CUDA GPU, and else float32.
        batch_size: The maximum number of texts per batch.
        distributed: Shard inference across the processes of `accelerate launch`, which must all call `run`.
        quiet: Suppress progress output.

    Returns:
        One result per model and task. A task that raises has the status "failed". On ranks above 0, an empty list.

    Raises:
        InputError: An option, name or file is invalid. No model has been loaded at that point.
    """
    arguments, option_names = locals(), get_option_names("work", "run", "runtime")
    schema = build_schema(Schema, "work", "run", "runtime")
    options = RunOptions(
        **dict(validate_schema(schema, {name: arguments[name] for name in option_names}, "invalid option"))
    )
    runtime = validate_schema(
        RuntimeOptions, {name: arguments[name] for name in RuntimeOptions.model_fields}, "invalid option"
    )
    with join_process_group(distributed, device) as is_worker:
        if is_worker:
            _register_models(models, runtime)
            serve_requests()
            return Results()
        with nullcontext() if quiet else progress.show_progress():
            require_replaceable_report(options.out.expanduser() / LEADERBOARD_NAME)
            plan = build_plan(_register_models(models, runtime), tasks, options)
            return _execute_plan(plan, options, ResultStore(options.out))


def _register_models(models: object, runtime: RuntimeOptions) -> list[Adapter]:
    adapters = resolve_models(models, runtime)
    register_engines(adapter.engine for adapter in adapters)
    return adapters


def _execute_plan(plan: Plan, options: RunOptions, store: ResultStore) -> Results:
    results = Results()
    try:
        while plan:  # popped, so that a model's memory is released before the next model loads
            backend_reference = weakref.ref(plan[0][0].engine.backend)
            results += _evaluate_model(*plan.pop(0), options, store)
            if plan and backend_reference() is not None:  # retained by a reference cycle, such as a traceback's
                gc.collect()
    except KeyboardInterrupt:
        progress.log_message("Interrupted. Rerun the command to resume.")
        raise
    finally:
        write_leaderboard(store)
    return results


def _evaluate_model(
    adapter: Adapter, tasks: list[PlannedTask], options: RunOptions, store: ResultStore
) -> list[Result]:
    session, engine, results, load_error = ModelSession(), adapter.engine, [], None
    try:
        fingerprint = adapter.fingerprint
        engine.require_identical_replicas()
    except ModelLoadError as error:
        fingerprint, load_error = None, format_error(error)
    pending_results = [create_pending_result(planned_task, adapter, fingerprint, options) for planned_task in tasks]
    stored_results = [store.find_result(pending_result, options.save_models) for pending_result in pending_results]
    counted_splits: set[object] = set()
    task_results = zip(tasks, stored_results, strict=True)
    character_counts = [
        0 if stored_result else planned_task.count_characters(counted_splits)
        for planned_task, stored_result in task_results
    ]
    with progress.track_step(adapter.name, sum(character_counts)) as advance:
        for planned_task, pending_result, stored_result, character_count in zip(
            tasks, pending_results, stored_results, character_counts, strict=True
        ):
            try:
                if load_error and planned_task.job and not stored_result:
                    raise ModelLoadError(load_error)
                result = stored_result or _evaluate_task(planned_task, pending_result, adapter, session, options, store)
            except ModelLoadError as error:
                load_error = format_error(error)
                result = store.save_result(finish_result(pending_result, status="failed", reason=load_error))
            progress.log_message(format_result_line(result, stored_result is not None))
            advance(character_count)
            results.append(result)
    if all(result.status != "failed" for result in results):  # otherwise the next run resumes from the checkpoints
        session.close()
    engine.close()
    return results


def _evaluate_task(
    planned_task: PlannedTask,
    pending_result: Result,
    adapter: Adapter,
    session: ModelSession,
    options: RunOptions,
    store: ResultStore,
) -> Result:
    try:
        if planned_task.job is None:
            raise NotApplicable(planned_task.unsupported_reason)
        job = replace(planned_task.job, session=session)
        with ResourceMonitor() as monitor:
            prediction_sets = predict_variants(planned_task, job, adapter.engine, options.seeds)
        result = build_scored_result(pending_result, planned_task, prediction_sets, adapter, monitor)
    except NotApplicable as error:
        return store.save_result(finish_result(pending_result, status="not_applicable", reason=format_error(error)))
    except (ModelLoadError, DistributedError):
        raise
    except (Exception, SystemExit) as error:  # a user's code that exits with status 0 has not succeeded
        trace = redact_secrets(traceback.format_exc())
        return store.save_result(
            finish_result(pending_result, status="failed", reason=format_error(error), traceback=trace)
        )
    submission, file_format, predictions = None, job.task.submission, prediction_sets.main[0]
    if file_format and planned_task.split == "test" and result.n == job.evaluation.available_count:
        submission = file_format.file, format_submission(file_format, job.evaluation, predictions.values)
    columns = build_prediction_columns(job, prediction_sets, planned_task.is_contaminated)
    return store.save_result(result, columns, submission, predictions.model_directory if options.save_models else None)
