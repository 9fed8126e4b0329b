"""Validates every name, option and file, and reads the data, before any model is loaded."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.finetuning import FineTuner
from evalharness.common import progress
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.config import RunOptions
from evalharness.inference.adapter import Adapter
from evalharness.inference.loading import resolve_model
from evalharness.kinds.registry import attribute_errors, create_evaluators
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, TrainingInput
from evalharness.runner.contamination import find_contaminated_rows
from evalharness.runner.task_loader import TaskLoader
from evalharness.runner.task_registry import SelectedTasks, load_builtin_suites, select_tasks
from evalharness.runner.validation import build_scorer, validate_label_overlap, validate_trained_on
from evalharness.scoring.metric import Scorer
from evalharness.tasks.column_inference import OwnData
from evalharness.tasks.spec import Suite, TaskSpec

type Plan = list[tuple[Adapter, list[PlannedTask]]]


@dataclass
class PlannedTask:
    """One task for one model."""

    suite: Suite
    task: TaskSpec
    protocol: str
    evaluator: Evaluator
    split: str
    shot_count: int | None  # None if the evaluator uses no shots
    unsupported_reason: str | None  # if set, `job` is None
    has_shortcut: bool  # the second text is also evaluated alone
    training_input: TrainingInput
    job: EvaluationJob | None = None
    is_contaminated: Array | None = None  # a mask of the scored rows

    @property
    def is_finetuning(self) -> bool:
        return FineTuner in self.evaluator.requires

    def count_characters(self, counted_splits: set[object]) -> int:
        """Add the job's splits to `counted_splits`, and return the character count of the newly added splits."""
        splits = {self.job.evaluation, self.job.training, self.job.pool} - counted_splits if self.job else set()
        counted_splits |= splits
        return sum(sum(map(len, split.all_texts)) for split in splits if split)


def build_plan(adapters: list[Adapter], tasks: object, options: RunOptions) -> Plan:
    loader = TaskLoader(options.data_dir, options.seed)
    if not (selected_tasks := select_tasks(_wrap_in_list(tasks), loader)):
        raise InputError("'tasks' is empty; pass at least one task")
    scorers = {task.name: build_scorer(task) for _, task in selected_tasks}
    for adapter in adapters:
        validate_trained_on(adapter, selected_tasks)
    evaluators = {} if options.protocol is None else _find_fallback_evaluator(options.protocol, selected_tasks)
    plan = [
        (adapter, [_plan_task(*pair, adapter, options, evaluators) for pair in selected_tasks]) for adapter in adapters
    ]
    _validate_options(
        [(adapter, planned_task) for adapter, planned_tasks in plan for planned_task in planned_tasks], options
    )
    with progress.track_step("Reading data", len(selected_tasks)) as advance:
        for index in range(len(selected_tasks)):
            for _, planned_tasks in plan:
                if not (planned_task := planned_tasks[index]).unsupported_reason:
                    planned_task.job = _build_job(planned_task, loader, options, scorers)
            advance(1)
    for adapter in adapters:
        adapter.engine.backend.prepare()
    if options.contamination:
        runnable_tasks = [
            (planned_task, planned_task.job.evaluation)
            for _, planned_tasks in plan
            for planned_task in planned_tasks
            if planned_task.job
        ]
        splits = list(dict.fromkeys(split for _, split in runnable_tasks))
        masks = dict(zip(splits, find_contaminated_rows(splits, options.contamination), strict=True))
        for planned_task, split in runnable_tasks:
            planned_task.is_contaminated = masks[split]
    return plan


def _find_fallback_evaluator(protocol: str, selected_tasks: SelectedTasks) -> dict[str, Evaluator]:
    """Return any kind's evaluator for `protocol`, with which the result of a task without `protocol` is built."""
    suites = [*load_builtin_suites().values(), *(suite for suite, _ in selected_tasks)]
    representative_tasks = {(task.kind, *task.protocols): task for suite in suites for task in suite.tasks}.values()
    evaluators = {name: value for task in representative_tasks for name, value in create_evaluators(task).items()}
    if protocol not in evaluators:
        raise build_unknown_name_error("protocol", protocol, evaluators)
    return {protocol: evaluators[protocol]}


def _wrap_in_list(value: Any) -> list[Any]:
    # Strings and iterable models both have `encode`, and are single values.
    is_single = isinstance(value, OwnData) or hasattr(value, "encode") or not isinstance(value, Iterable)
    return [value] if is_single else list(value)


def resolve_models(models: object, runtime: RuntimeOptions) -> list[Adapter]:
    named_models = (
        list(models.items()) if isinstance(models, Mapping) else [(None, model) for model in _wrap_in_list(models)]
    )
    if not named_models:
        raise InputError("'models' is empty; pass at least one model")
    adapters: dict[str, Adapter] = {}
    for model_name, model in named_models:
        adapter = resolve_model(model, runtime)
        if model_name is not None:
            adapter = copy(adapter)
            adapter.name = str(model_name)
        if adapter.name in adapters and named_models.count((model_name, model)) == 1:
            raise InputError(
                f"two models are named '{adapter.name}'; rename one with ,name=NAME or models={{name: model}}"
            )
        adapters.setdefault(adapter.name, adapter)
    return list(adapters.values())


def _plan_task(
    suite: Suite, task: TaskSpec, adapter: Adapter, options: RunOptions, fallback_evaluators: dict[str, Evaluator]
) -> PlannedTask:
    """Select `options.protocol`, or else the first of `task.protocols` that `adapter` supports."""
    evaluators = {**fallback_evaluators, **create_evaluators(task)}

    def get_unsupported_reason(protocol_name: str) -> str | None:
        if protocol_name not in task.protocols:
            return f"the task has no {protocol_name} protocol, only: {', '.join(task.protocols)}"
        if task.single_words and not adapter.engine.backend.has_word_similarity:
            return "the model has no word similarity, which requires word vectors or topics trained on a corpus"
        with attribute_errors(task.kind):
            return evaluators[protocol_name].get_unsupported_reason(task, adapter.engine)

    supported_protocols = (
        protocol_name for protocol_name in task.protocols if not get_unsupported_reason(protocol_name)
    )
    protocol = options.protocol or next(supported_protocols, task.protocols[0])
    evaluator, reason, shot_count = evaluators[protocol], get_unsupported_reason(protocol), None
    with attribute_errors(task.kind):
        training_input = None if reason else evaluator.get_training_input(task, adapter.engine)
        if training_input not in ("labels", "texts", None):
            raise InputError(f"get_training_input returned {training_input!r}; expected 'labels', 'texts' or None")
    if training_input == "labels":
        task = task.enable_training()
    if evaluator.uses_shots:
        shot_count = (task.prompt.shots if task.prompt else 0) if options.shots is None else options.shots
    has_shortcut = options.shortcuts and protocol in task.protocols and evaluator.supports_shortcuts
    split = options.split or task.split
    return PlannedTask(suite, task, protocol, evaluator, split, shot_count, reason, has_shortcut, training_input)


def _validate_options(pairs: list[tuple[Adapter, PlannedTask]], options: RunOptions) -> None:
    """Reject an option that would have no effect."""
    planned_tasks = [planned_task for _, planned_task in pairs]
    if options.protocol and all(planned_task.unsupported_reason for planned_task in planned_tasks):
        adapter, planned_task = min(pairs, key=lambda pair: options.protocol not in pair[1].task.protocols)
        reason = planned_task.unsupported_reason
        raise InputError(f"{adapter.name} cannot run {planned_task.task.name} under {options.protocol}: {reason}")
    if options.shots is not None and all(planned_task.shot_count is None for planned_task in planned_tasks):
        raise InputError(
            f"shots={options.shots} requires prompting, which no selected task uses; add --protocol prompt"
        )
    if options.shortcuts and not any(planned_task.has_shortcut for planned_task in planned_tasks):
        raise InputError("--shortcuts requires a task that probes pairs of texts, but none is selected")
    if options.seeds > 1 and not any(planned_task.evaluator.cross_validates for planned_task in planned_tasks):
        raise InputError(f"seeds={options.seeds} requires probe or finetune, which no selected task uses")
    has_finetuning = any(planned_task.is_finetuning for planned_task in planned_tasks)
    if options.save_models and not has_finetuning:
        raise InputError("--save-models saves only fine-tuned models; add --protocol finetune")
    for adapter, planned_task in pairs:
        backend, can_finetune = adapter.engine.backend, adapter.engine.has_capability(FineTuner)
        for setting_name in backend.embedding_only_settings if can_finetune and planned_task.is_finetuning else ():
            raise InputError(f"{adapter.name}: '{setting_name}' applies only to vectors; finetune would ignore it")
        if can_finetune and backend.has_finetuning_settings and not has_finetuning:
            raise InputError(f"{adapter.name} has settings for fine-tuning; add --protocol finetune")


def _build_job(
    planned_task: PlannedTask, loader: TaskLoader, options: RunOptions, scorers: dict[str, Scorer]
) -> EvaluationJob:
    task, evaluator, training_task = (
        planned_task.task,
        planned_task.evaluator,
        planned_task.suite.get_training_task(planned_task.task),
    )
    evaluation = loader.load_scored(task, planned_task.split, options.limit)
    job = EvaluationJob(task, evaluation, scorers[task.name], options.seed, train_limit=options.train_limit)
    load_scored_split = partial(loader.load_scored, task, planned_task.split)

    def is_scored_split(split: str) -> bool:
        training_key = training_task.get_split_key(training_task.training_config, split)
        return training_key == task.get_split_key(task.config, planned_task.split)

    if planned_task.shot_count and task.prompt:
        split = task.prompt.shots_split or training_task.train_split or "train"
        if is_scored_split(split):
            raise InputError(f"{task.name}: shots cannot be sampled from '{split}', the split to score")
        shots = loader.load_shots(
            training_task, split, planned_task.shot_count, bool(task.prompt.shots_split), load_scored_split
        )
        job = replace(job, shots=shots)
    if not (training_input := planned_task.training_input):
        return job
    if not is_scored_split(training_task.training_split):
        training = loader.load_training(training_task, options.train_limit, load_scored_split)
        validate_label_overlap(task, training, evaluation)
        if training_task.name not in scorers:
            scorers[training_task.name] = build_scorer(training_task)
        job = replace(job, training=training, training_scorer=scorers[training_task.name])
    elif options.save_models and planned_task.is_finetuning:
        raise InputError(f"{task.name} is cross-validated, so it has no single model to save; add training data")
    elif training_input == "labels" and not evaluator.cross_validates:
        hint = "pass a file with --train" if task.inferred else "set 'train_split' or 'train_dataset'"
        raise InputError(f"{task.name}: {evaluator.training_purpose} requires separate training rows; {hint}")
    else:
        job = replace(job, pool=load_scored_split())
    if training_input == "labels" and not (job.training or evaluation).is_labelled:
        raise InputError(f"{task.name}: the split '{training_task.training_split}' has no labels to train on")
    return job
