"""The bootstrap: a task's metrics under 1,000 random reweightings of its units.

A unit's weights are Poisson counts that depend only on the id of its first example. Therefore two models' resamples
of one task are paired, whenever and wherever each was run, and so are those of translations of one task.
Stored results rely on this: the weights must never change.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import xxhash

from evalharness.common.arrays import Array
from evalharness.common.errors import InputError
from evalharness.scoring.metric import Metric, Scorer
from evalharness.scoring.ties import Ties

MIN_UNITS = 20
RESAMPLE_COUNT = 1000

_RELATIVE_TOLERANCE = 1e-6
_POISSON_CDF = np.cumsum([math.exp(-1) / math.factorial(value) for value in range(12)])
_POISSON_QUANTILES = np.searchsorted(_POISSON_CDF, (np.arange(1 << 16) + 0.5) / (1 << 16)).astype(np.float64)


def resample_metrics(
    scorer: Scorer, targets: Array, predictions: Array, units: Array, ids: Array, ties: Ties = None
) -> dict[str, Array]:
    """Return the resamples of each metric and of "score", or {} if there are fewer than `MIN_UNITS` units."""
    unique_units, first_row_indices, unit_indices = np.unique(units, return_index=True, return_inverse=True)
    if len(unique_units) < MIN_UNITS or not all(metric.has_interval for metric in scorer.metrics.values()):
        return {}
    unit_keys = ids[first_row_indices] if units.shape[1] == 1 else unique_units
    if len(np.unique(unit_keys)) < len(unit_keys):  # repeated ids would assign the same weights to several units
        unit_keys = unique_units
    metrics = {name: metric for name, metric in scorer.all_metrics.items() if metric.has_interval}
    functions = [metric.bind_predictions(targets, predictions, units, ties) for metric in metrics.values()]
    values = np.empty((len(functions), RESAMPLE_COUNT))
    for column, unit_weights in zip(values.T, _generate_weights(unit_keys), strict=True):
        weights = math.prod(unit_weights[indices] for indices in unit_indices.T)
        column[:] = [compute_metric(weights) for compute_metric in functions]  # type: ignore[arg-type]
    for (name, metric), resamples in zip(metrics.items(), values, strict=True):
        if (resamples == resamples[0]).all() and _ignores_weights(metric, targets, predictions, units, ties):
            raise InputError(
                f"the metric '{name}' ignores 'weights', so its intervals and paired tests would be wrong; "
                "weight each row in the function that 'prepare' returns, or set has_interval=False"
            )
        if metric.revision and not _treats_weights_as_counts(metric, targets, predictions, units):
            raise InputError(
                f"the metric '{name}' differs between rows of weight 2 and repeated rows, so its intervals and paired "
                "tests would be wrong; divide by weights.sum() instead of the row count, or set has_interval=False"
            )
    return dict(zip(metrics, values, strict=True)) | {"score": values[: len(scorer.metrics)].mean(axis=0)}


def _ignores_weights(metric: Metric, targets: Array, predictions: Array, units: Array, ties: Ties) -> bool:
    """Return whether omitting half of the units changes `metric`, although zero weights for them do not."""
    compute_metric = metric.bind_predictions(targets, predictions, units, ties)
    full_value, unit_indices = compute_metric(np.ones(len(targets))), np.unique(units[:, 0], return_inverse=True)[1]
    # In periodic data, the mean of a half can equal the overall mean, so the first unit is a subset too.
    for mask in (unit_indices % 2 == 0, unit_indices % 2 == 1, unit_indices == 0):
        with suppress(Exception), np.errstate(all="ignore"):  # the metric may be undefined on a subset
            subset = targets[mask], predictions[mask], units[mask], None if ties is None else ties[mask]
            difference = abs(metric.bind_predictions(*subset)(np.ones(mask.sum())) - full_value)
            if difference > _RELATIVE_TOLERANCE * (abs(full_value) or 1) and compute_metric(mask * 1.0) == full_value:
                return True
    return False


def _treats_weights_as_counts(metric: Metric, *columns: Array) -> bool:
    weights = np.ones(len(columns[0]))
    targets, predictions, units = columns
    weighted_value = metric.bind_predictions(targets, predictions, units)(2 * weights)
    targets, predictions, units = (column.repeat(2, axis=0) for column in columns)
    repeated_value = metric.bind_predictions(targets, predictions, units)(weights.repeat(2))
    return bool(np.isclose(weighted_value, repeated_value, rtol=1e-3, equal_nan=True))


def average_seed_resamples(resamples: list[Array]) -> Array:
    """Return resamples of the mean over seeds. The seeds are resampled too, to include their variance."""
    seed_indices = np.random.RandomState(0).randint(len(resamples), size=(len(resamples), RESAMPLE_COUNT))
    return np.take_along_axis(np.array(resamples), seed_indices, axis=0).mean(axis=0)


def _generate_weights(unit_keys: Array) -> Iterator[Array]:
    """Run SplitMix64, seeded with each of `unit_keys`. A step yields 64 bits, enough for four resamples."""
    state = np.array([xxhash.xxh3_64_intdigest(str(key).encode()) for key in unit_keys.tolist()], np.uint64)
    for _ in range(RESAMPLE_COUNT // 4):
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        yield from _POISSON_QUANTILES[bits.astype("<u8").view("<u2").reshape(-1, 4).T]
