import numpy as np

from evalharness.plugins import Metric, Scorer
from evalharness.scoring.bootstrap import resample_metrics


def prepare_mae(targets, predictions, units):
    return lambda weights: np.average(np.abs(targets - predictions), weights=weights)


def prepare_mae_in_place(targets, predictions, units):
    targets -= predictions

    def compute_mae(weights):
        weights /= weights.sum()
        return weights @ np.abs(targets)

    return compute_mae


def test_metric_may_modify_its_arguments():
    targets, predictions = np.random.default_rng(0).normal(size=(2, 30))
    original_targets, ids = targets.copy(), np.arange(30)
    total_weight = Metric(lambda targets, predictions, units: lambda weights: weights.sum())
    scorer = Scorer({"in_place": Metric(prepare_mae_in_place), "mae": Metric(prepare_mae), "weight": total_weight})
    resamples = resample_metrics(scorer, targets, predictions, ids[:, None], ids)
    np.testing.assert_allclose(resamples["in_place"], resamples["mae"])
    assert resamples["weight"].min() > 2 and np.array_equal(targets, original_targets)
