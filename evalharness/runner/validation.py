"""Resolves and validates the names that one layer uses and another defines."""

from dataclasses import replace

import numpy as np

from evalharness.common.errors import InputError, format_suggestion
from evalharness.common.registry import require_instance
from evalharness.inference.adapter import Adapter
from evalharness.kinds.registry import KINDS, attribute_errors
from evalharness.runner.task_registry import SelectedTasks, load_builtin_suites
from evalharness.scoring.evaluate_metrics import load_evaluate_metric
from evalharness.scoring.metric import PLUGIN_METRICS, Metric, Scorer
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import TaskSpec


def build_scorer(task: TaskSpec) -> Scorer:
    if task.kind in KINDS.builtins:
        KINDS.reject_plugin(task.kind)
    with attribute_errors(task.kind):
        metric_items = KINDS[task.kind].get_metrics(task).items()
        kind_metrics: dict[str, Metric] = {name: require_instance(metric, Metric) for name, metric in metric_items}

    def resolve_metric(name: str) -> Metric:
        if module := task.evaluate.get(name):
            return load_evaluate_metric(key=module.key or name, **module.model_dump(exclude={"key"}))
        if name in kind_metrics:
            metric = kind_metrics[name]
            if name in PLUGIN_METRICS and (task.kind in KINDS.builtins or PLUGIN_METRICS[name] != metric):
                PLUGIN_METRICS.reject_plugin(name)
            return replace(metric, revision=metric.revision + KINDS.get_revision(task.kind, whole_package=False))
        if name in PLUGIN_METRICS:
            return replace(PLUGIN_METRICS[name], revision=PLUGIN_METRICS.get_revision(name, whole_package=False))
        names = ", ".join([*kind_metrics, *PLUGIN_METRICS.plugins])
        raise InputError(f"{task.name}: '{name}' is not a metric for this task; choose from: {names}")

    scorer = Scorer(*({name: resolve_metric(name) for name in names} for names in (task.metrics, task.breakdowns)))
    if "score" in scorer.all_metrics:
        raise InputError(f"{task.name}: 'score' is reserved for the mean of 'metrics'; rename the metric")
    if len({(metric.direction, metric.display_scale) for metric in scorer.metrics.values()}) > 1:
        raise InputError(
            f"{task.name}: the 'metrics' {', '.join(task.metrics)} differ in direction or scale, so they have no mean; "
            "move all but one to 'breakdowns'"
        )
    return scorer


def validate_trained_on(adapter: Adapter, selected_tasks: SelectedTasks) -> None:
    """Reject misspelled names in `adapter.trained_on`. Other unknown names may refer to suites outside this run."""
    suites = [*load_builtin_suites().values(), *(suite for suite, _ in selected_tasks)]
    task_names = {name for suite in suites for task in suite.tasks for name in (suite.name, task.group_name, task.name)}
    for name in adapter.trained_on:
        if name not in task_names and (suggestion := format_suggestion(name, sorted(task_names))):
            raise InputError(f"{adapter.name}: 'trained_on' has the unknown task '{name}'.{suggestion}")


def validate_label_overlap(task: TaskSpec, training: Examples, evaluation: Examples) -> None:
    """Raise `InputError` if the two label sets are disjoint, or are numbers that are offset by one."""
    if not ((class_names := task.class_names) and training.is_labelled and evaluation.is_labelled):
        return
    training_labels, scored_labels = (
        [class_names[index] for index in np.unique(examples.labels)] for examples in (training, evaluation)
    )
    is_offset = all(name.lstrip("-").isdecimal() for name in class_names) and any(
        {int(name) + offset for name in training_labels} == set(map(int, scored_labels)) for offset in (-1, 1)
    )
    if is_offset or set(training_labels).isdisjoint(scored_labels):
        raise InputError(
            f"{task.name}: the training labels ({', '.join(training_labels[:10])}) differ from the scored labels "
            f"({', '.join(scored_labels[:10])}); use the same labels in both{'' if is_offset else ', or a label map'}"
        )
