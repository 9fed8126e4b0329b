"""Builds a result's record and its predictions table."""

import platform
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from evalharness.backends.finetuning import FineTuner
from evalharness.common.arrays import Array, to_object_array
from evalharness.common.code_digest import compute_code_digest
from evalharness.common.digests import compute_digest, get_library_versions
from evalharness.config import RunOptions
from evalharness.inference.adapter import Adapter
from evalharness.kinds.registry import KINDS
from evalharness.protocols.evaluator import EvaluationJob
from evalharness.results.record import DatasetInfo, PromptInfo, Provenance, ResourceUsage, Result, SuiteInfo, TextCounts
from evalharness.runner.plan import PlannedTask
from evalharness.runner.repeated_runs import PredictionSets
from evalharness.runner.resource_monitor import ResourceMonitor
from evalharness.runner.result_flags import build_notes, compute_flags, count_ties
from evalharness.runner.score_aggregation import compute_score_fields
from evalharness.scoring.metric import PLUGIN_METRICS

_TEXT_PREVIEW_LENGTH = 120  # characters of each text, enough to recognise an example
_SCORING_PACKAGES = [f"evalharness.{name}" for name in ("common", "tasks", "scoring", "protocols", "kinds", "runner")]


def create_pending_result(
    planned_task: PlannedTask, adapter: Adapter, fingerprint: str | None, options: RunOptions
) -> Result:
    """Return the fields that are known before evaluation, which suffice to find the result in a store."""
    suite, task, job, backend = planned_task.suite, planned_task.task, planned_task.job, adapter.engine.backend
    dataset_info = _describe_dataset(planned_task, options)
    prompting = None if planned_task.shot_count is None else PromptInfo(shots=planned_task.shot_count)
    if job and prompting and task.prompt:
        shots = job.shots and (job.shots.fingerprint, job.shots.fields)
        prompt_digest = compute_digest(task.prompt.model_dump(), job.evaluation.fields, shots)
        prompting = PromptInfo(shots=prompting.shots, template_version=task.prompt.version, fingerprint=prompt_digest)
    suite_info = SuiteInfo(
        name=suite.name,
        title=suite.title,
        groups={member.name: member.group_name for member in suite.tasks},
        diagnostics=[member.name for member in suite.tasks if member.diagnostic],
        weights={member.name: member.sizes[member.split] for member in suite.tasks if suite.average == "rows"},
    )
    libraries = get_library_versions("evalharness", "numpy", "scipy", "datasets", *backend.libraries)
    is_finetuned = planned_task.is_finetuning and adapter.engine.has_capability(FineTuner)
    settings = backend.redact_settings(backend.get_finetuning_settings()) if is_finetuned else adapter.settings
    prefixes = {"prefixes": list(adapter.prefixes)} if any(adapter.prefixes) else {}
    records = [task, suite.get_training_task(task), suite_info, prompting, dataset_info]
    scorers = (job.scorer, job.tuning_scorer) if job else ()
    metrics = [(name, metric) for scorer in scorers for name, metric in scorer.all_metrics.items()]
    result_key = compute_digest(
        [fingerprint, settings, prefixes, adapter.description, adapter.trained_on, libraries],
        [record and record.model_dump(mode="json") for record in records],
        job and (job.evaluation.dropped_count, job.training and job.training.withheld_count),  # reported in notes
        [compute_code_digest(*_SCORING_PACKAGES), KINDS.get_revision(task.kind)],
        [metric.revision for _, metric in metrics],
        [PLUGIN_METRICS.get_revision(name) for name, metric in metrics if metric.revision and name in PLUGIN_METRICS],
    )
    provenance = Provenance(
        source=adapter.source,
        description=adapter.description,
        revision=adapter.revision if fingerprint else None,
        settings=settings | prefixes,
        seed=options.seed,
        seeds=options.seeds,
        device=backend.device,
        batch_size=backend.runtime.batch_size,
        libraries={"python": platform.python_version()} | libraries,
        finished=datetime.now(UTC),
        key=result_key if fingerprint else None,
    )
    identity: dict[str, Any] = {"model": adapter.name, "task": task.name, "protocol": planned_task.protocol}
    return Result(
        **identity, status="failed", data=dataset_info, suite=suite_info, prompting=prompting, provenance=provenance
    )


def _describe_dataset(planned_task: PlannedTask, options: RunOptions) -> DatasetInfo:
    task, job = planned_task.task, planned_task.job
    fields: dict[str, Any] = {"kind": task.kind, "task_version": task.version, "labels": task.class_names}
    fields |= {"split": planned_task.split, "usual_split": planned_task.split == task.split}
    if task.inferred:
        plugin_kind = task.kind not in KINDS.builtins and task.kind
        origin = task.dataset, task.config, task.train_dataset, task.column_names, task.label_map
        fields["origin"] = compute_digest(
            *origin, *filter(None, [task.sheet, task.kind_values.get("answer_format"), plugin_kind])
        )[:6]
    if planned_task.has_shortcut or planned_task.is_contaminated is not None:
        mask = None if planned_task.is_contaminated is None else planned_task.is_contaminated.tolist()
        fields["further"] = compute_digest(planned_task.has_shortcut, mask)[:6]
        fields["corpus"] = options.contamination and options.contamination.name
    if job:
        fields |= _compute_plugin_digests(job)
        fields["fingerprint"] = job.evaluation.fingerprint
        fields["official_rows"] = task.sizes.get(planned_task.split, job.evaluation.available_count)
        if training := job.training:
            training_task = planned_task.suite.get_training_task(task)
            fields["train_fingerprint"], fields["train_rows"] = training.fingerprint, len(training)
            fields["official_train_rows"] = training_task.sizes.get(
                training_task.training_split, training.available_count
            )
        elif job.pool and len(job.pool) > len(job.evaluation):
            fields["train_fingerprint"] = job.pool.fingerprint
    return DatasetInfo(limit=options.limit, train_limit=options.train_limit, **fields)


def _compute_plugin_digests(job: EvaluationJob) -> dict[str, str]:
    """Return the `metric_revision` and `kind_definition` of `job`, which must be equal on every machine."""
    task, revisions = job.task, dict[str, object]()
    for name, metric in job.scorer.metrics.items():
        if module := task.evaluate.get(name):  # `source` may be an absolute path
            revisions[name] = metric.revision, module.model_dump(include={"config", "key", "arguments", "scale"})
        elif metric.revision:
            revisions[name] = metric.revision
    kind_revision = KINDS.get_revision(task.kind, whole_package=False)  # empty for a built-in kind
    kind_values = kind_revision and [kind_revision, task.model_dump(include=set(task.kind_values))]
    return {
        name: compute_digest(to_jsonable_python(_sort_sets(values))) if values else ""
        for name, values in (("metric_revision", revisions), ("kind_definition", kind_values))
    }


def _sort_sets(value: Any) -> Any:
    """Return `value` with each set as a sorted list, because a set's order differs between processes."""
    if isinstance(value, dict):
        return {key: _sort_sets(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_sort_sets, value), key=repr)
    return list(map(_sort_sets, value)) if isinstance(value, list | tuple) else value


def finish_result(pending_result: Result, device: str | None = None, **fields: Any) -> Result:
    update = {"finished": datetime.now(UTC), "device": device or pending_result.provenance.device}
    return Result.model_validate(
        dict(pending_result) | fields | {"provenance": pending_result.provenance.model_copy(update=update)}
    )


def build_scored_result(
    pending_result: Result,
    planned_task: PlannedTask,
    prediction_sets: PredictionSets,
    adapter: Adapter,
    monitor: ResourceMonitor,
) -> Result:
    job, predictions = planned_task.job, prediction_sets.main[0]
    stats = predictions.stats  # all seeds encode the same texts
    assert job
    examples, flags = (
        job.evaluation,
        compute_flags(planned_task, job, pending_result.data, prediction_sets.main, adapter),
    )
    fields: dict[str, Any] = {
        "status": "unlabelled",
        "reason": "the split has no labels, so only predictions are written",
    }
    if examples.is_labelled:
        fields = compute_score_fields(job, prediction_sets, planned_task.is_contaminated)
    elif job.task.submission and len(examples) < examples.available_count:
        fields["reason"] += "; a submission file requires all rows"
    if pending_result.prompting:
        fields["prompting"] = dict(pending_result.prompting) | {
            "shots_dropped": stats.dropped_shot_count,
            "prompts_shortened": stats.shortened_prompt_count,
            "unparsed": stats.unparsed_count,
        }
    return finish_result(
        pending_result,
        adapter.engine.backend.device,
        **fields,
        n=len(examples),
        units=examples.unit_count,
        partial="partial" in flags,
        flags=flags,
        notes=build_notes(planned_task, job, predictions, adapter),
        missing_words=predictions.missing_words,
        contaminated=None if planned_task.is_contaminated is None else planned_task.is_contaminated.sum(),
        regularisation=predictions.l2_penalties,
        finetuning=[
            values._asdict() for seed_predictions in prediction_sets.main for values in seed_predictions.hyperparameters
        ],
        grid=[
            values._asdict() | {"held_out_score": score}
            for seed_predictions in prediction_sets.main
            for values, score in seed_predictions.trials
        ],
        threshold=predictions.threshold,
        ties=count_ties(predictions),
        texts=TextCounts(
            total=stats.text_count,
            truncated=stats.truncated_count,
            train_truncated=stats.train_truncated_count,
            zero_vectors=stats.zero_vector_count,
            unknown_word_rate=stats.unknown_word_count / stats.word_count if stats.word_count else None,
        ),
        cost=ResourceUsage(
            seconds=monitor.seconds,
            encoding_seconds=stats.seconds,
            texts_encoded=stats.computed_count,
            texts_cached=stats.cached_count,
            texts_per_second=stats.computed_count / stats.seconds if stats.computed_count else None,
            peak_memory_mb=monitor.peak_bytes / 1e6,
        ),
    )


def build_prediction_columns(
    job: EvaluationJob, prediction_sets: PredictionSets, is_contaminated: Array | None
) -> dict[str, Array]:
    examples, predictions = job.evaluation, prediction_sets.main[0]
    previews = ([text[:_TEXT_PREVIEW_LENGTH] for text in column] for column in examples.texts)
    columns = {
        "id": examples.ids,
        "label": examples.targets,
        "prediction": predictions.values,
        **{
            f"prediction_seed{job.seed + offset}": seed_predictions.values
            for offset, seed_predictions in enumerate(prediction_sets.main)
            if offset
        },
        **{
            f"prediction_{name}": variant_predictions[0].values
            for name, variant_predictions in prediction_sets.variants.items()
        },
        **{"contaminated": is_contaminated, "tied": predictions.ties, "scores": predictions.scores},
        **dict(zip(("unit", "second_unit"), examples.units.T, strict=False)),
        "text": to_object_array(list(map(" | ".join, zip(*previews, strict=True)))),
    }
    return {name: column for name, column in columns.items() if column is not None}
