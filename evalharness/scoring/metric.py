"""The interface of a metric, and a task's set of metrics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np

from evalharness.common.arrays import Array
from evalharness.common.errors import InputError, NotApplicable, format_error
from evalharness.common.registry import Registry, require_instance
from evalharness.scoring.ties import Ties, expand_ties

type WeightedMetric = Callable[[Array], float]
type MetricFactory = Callable[[Array, Array, Array], WeightedMetric]
type Direction = Literal["maximize", "minimize", "none"]


@dataclass(frozen=True)
class Metric:
    """A metric. An entry point in the group `evalharness.metrics` registers a metric for every task.

    Attributes:
        prepare: Takes arrays of targets, predictions and units, and returns the metric as a function of row weights.
            A bootstrap resample is only another array of weights, so sorting and counting happen once. A row of
            weight 2 must count as two rows, and a row of weight 0 as none.
        direction: Which values are better. A metric with "none" is not ranked, averaged, compared or checked.
        display_scale: The factor by which reports multiply it. Tolerances are in displayed units.
        has_interval: Whether it is resampled.
        splits_ties: Whether it accepts several predictions for one row, with fractional weights.
        weighs_classes_equally: Whether probes should balance the classes.
        revision: Changes with the code of an external metric.

    Example:
        from evalharness.plugins import Metric


        def prepare_rmse(targets, predictions, units):
            squared_errors = (targets - predictions) ** 2
            return lambda weights: (weights @ squared_errors / weights.sum()) ** 0.5


        rmse = Metric(prepare_rmse, direction="minimize", display_scale=1)
    """

    prepare: MetricFactory
    direction: Direction = "maximize"
    display_scale: float = 100
    has_interval: bool = True
    splits_ties: bool = False
    weighs_classes_equally: bool = False
    revision: str = ""

    def __post_init__(self) -> None:
        if not callable(self.prepare):
            raise TypeError(f"prepare={self.prepare!r} should be a function")
        if self.direction not in ("maximize", "minimize", "none"):
            raise ValueError(f"direction={self.direction!r} should be 'maximize', 'minimize' or 'none'")
        if not 0 < self.display_scale < math.inf:
            raise ValueError(f"display_scale={self.display_scale!r} should be a positive number")

    def bind_predictions(self, targets: Array, predictions: Array, units: Array, ties: Ties = None) -> WeightedMetric:
        if ties is None or not self.splits_ties:
            # Copies, because an external metric may modify its arguments, as in `targets -= predictions`.
            compute_metric = self.prepare(targets.copy(), predictions.copy(), units.copy())
            return (lambda weights: compute_metric(weights.copy())) if callable(compute_metric) else compute_metric
        row_indices, values, shares = expand_ties(predictions, ties)  # tied predictions share their row's weight
        compute_metric = self.prepare(targets[row_indices], values, units[row_indices])
        return lambda weights: compute_metric(weights[row_indices] * shares)


PLUGIN_METRICS = Registry("metric", "evalharness.metrics", {}, lambda metric: require_instance(metric, Metric))


@dataclass(frozen=True)
class Scorer:
    """A task's metrics. Its score is the mean of `metrics`, as in GLUE; `breakdowns` are only reported."""

    metrics: Mapping[str, Metric]
    breakdowns: Mapping[str, Metric] = field(default_factory=dict)

    @property
    def all_metrics(self) -> dict[str, Metric]:
        return {**self.metrics, **self.breakdowns}

    @property
    def primary_metric(self) -> Metric:
        """The first of `metrics`, all of which have the direction and scale of the score."""
        return next(iter(self.metrics.values()))

    @property
    def sign(self) -> int:
        """The factor that turns the score into an objective to maximize."""
        return -1 if self.primary_metric.direction == "minimize" else 1

    def compute_score(self, targets: Array, predictions: Array, units: Array) -> float:
        """Score predictions, for example to tune hyperparameters on held-out training rows.

        Args:
            targets: The `targets` of some `Examples`.
            predictions: One prediction per example.
            units: The `units` of those examples.

        Returns:
            The mean of `metrics`. Multiply it by `sign` to maximize it.
        """
        return fmean(Scorer(self.metrics).compute_metrics(targets, predictions, units).values())

    def compute_metrics(self, targets: Array, predictions: Array, units: Array, ties: Ties = None) -> dict[str, float]:
        values = {}
        for name, metric in self.all_metrics.items():
            try:
                if not callable(compute_metric := metric.bind_predictions(targets, predictions, units, ties)):
                    raise TypeError(f"'prepare' returned {compute_metric!r:.80}; expected a function of row weights")
                values[name] = float(compute_metric(np.ones(len(targets))))
            except (InputError, NotApplicable, MemoryError):
                raise
            except Exception as error:
                raise InputError(f"cannot compute the metric '{name}': {format_error(error)}") from error
        # A breakdown is NaN if it has no rows.
        return {name: value for name, value in values.items() if name in self.metrics or not math.isnan(value)}
