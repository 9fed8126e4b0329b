"""L2-regularised softmax or least-squares regression, for several row weightings and penalties at once.

Cross-validation folds differ only in their row weights. Solved together, they share each pass
over the features, which turns memory-bound matrix-vector products into one matrix product.
The method is preconditioned conjugate gradients. Its line search operates on the logits, so it
needs no additional pass. All arrays are on the device of the features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evalharness.common.arrays import Array
from evalharness.common.size_limits import require_memory
from evalharness.protocols.array_device import DeviceArray
from evalharness.protocols.probe.matrices import FeatureMatrix, SparseMatrix, StoredMatrix
from evalharness.protocols.probe.principal_directions import compute_principal_directions
from evalharness.protocols.probe.row_space import RowSpace, is_row_space_faster

_MAX_STEPS = 1000
_TOLERANCE = 1e-9  # the expected decrease of the loss in a further step
_MAX_CONTRASTED_CLASSES = 8  # with more classes, the change of basis costs more than omitting one vector saves
_ARRAYS_PER_ROW, _ARRAYS_PER_COLUMN = 9, 8  # allocated at once, for each fit and output


def estimate_solver_bytes(row_count: int, column_count: int, output_count: int, fit_count: int) -> int:
    """Return the memory that `ConjugateGradientSolver` needs beyond its features."""
    return 4 * fit_count * output_count * (_ARRAYS_PER_ROW * row_count + _ARRAYS_PER_COLUMN * column_count)


class Solution(NamedTuple):
    parameters: DeviceArray  # (fits, vectors, columns)
    logits: DeviceArray  # (fits, outputs, rows)

    def select_fits(self, fit_indices: list[int]) -> "Solution":
        return Solution(self.parameters[fit_indices], self.logits[fit_indices])


class ConjugateGradientSolver:
    """Minimises sum(weights * loss) + l2_penalty / 2 * |coefficients|². The intercept is not penalised.

    targets: (outputs, rows), one-hot classes, or a single row of numbers to regress on
    max_fit_count: the maximum number of fits in a call to `solve_fits`
    """

    def __init__(self, features: FeatureMatrix, targets: Array, max_fit_count: int) -> None:
        self._row_space, self._directions = None, None
        if isinstance(features, SparseMatrix) and is_row_space_faster(features.values):
            self._row_space = RowSpace(features.values)
            features = StoredMatrix(self._row_space.features)
        required_bytes = estimate_solver_bytes(*features.shape, len(targets), max_fit_count)
        require_memory(
            required_bytes, f"a probe on {len(targets):,} outputs and {features.shape[0]:,} rows", "lower --train-limit"
        )
        self._features, self._device, self._xp = features, features.device, features.device.xp
        self._targets, self._is_classification = self._upload_floats(targets), len(targets) > 1
        # Estimating a step's decrease from its gradient saves a pass, which is costly for features that are not stored.
        self._predicts_convergence = not isinstance(features, StoredMatrix)
        self._penalty_mask = self._upload_floats(np.append(np.ones(features.shape[1] - 1), 0))
        if self._row_space:  # the columns of `features` are already principal directions
            self._variances = np.square(self._row_space.features).mean(axis=0)
        elif isinstance(features, SparseMatrix):
            # Scaled down to affect only frequent terms: the penalty already dominates the curvature of rare terms.
            self._variances = np.asarray((features.values * features.values).mean(axis=0) / 100, np.float32)
        else:
            self._directions, self._variances = compute_principal_directions(features)
        # At the optimum the classes' coefficients sum to zero, so one coefficient vector is redundant.
        self._contrasts = None
        if 1 < len(targets) <= _MAX_CONTRASTED_CLASSES:
            self._contrasts = self._upload_floats(np.linalg.svd(np.ones((1, len(targets))))[2][1:])

    def _upload_floats(self, array: Array) -> DeviceArray:
        return self._device.upload_array(array.astype(np.float32))

    def create_zero_solution(self, fit_count: int) -> Solution:
        vector_count = len(self._targets) - (self._contrasts is not None)
        shapes = (vector_count, self._features.shape[1]), self._targets.shape
        return Solution(*(0 * self._device.create_ones(fit_count, *shape) for shape in shapes))

    def get_coefficients(self, solution: Solution, fit_index: int) -> Array:
        coefficients = self._device.download_array(self._expand_contrasts(solution.parameters[fit_index]))
        return self._row_space.restore_coefficients(coefficients) if self._row_space else coefficients

    def _expand_contrasts(self, values: DeviceArray) -> DeviceArray:
        return values if self._contrasts is None else self._contrasts.T @ values

    def solve_fits(
        self,
        row_weights: Array,
        l2_penalties: Array,
        start: Solution,
        previous_start: Solution | None = None,
        tolerance: float = _TOLERANCE,
    ) -> Solution:
        """Solve each fit from `start`. `row_weights` is (fits, rows), each summing to 1; `l2_penalties` is (fits,)."""
        xp, compute_dots = self._xp, self._compute_dot_products
        weights, penalties = self._upload_floats(row_weights[:, None]), self._upload_floats(l2_penalties[:, None, None])
        penalty = penalties * self._penalty_mask
        if self._is_classification and previous_start:
            start = self._extrapolate_path(start, previous_start, weights, penalty)
        parameters, logits = start
        outputs = self._compute_outputs(logits)
        residuals = weights * (outputs - self._targets)
        previous_gradient = direction = xp.zeros_like(parameters)
        previous_norm, step_size = xp.zeros_like(penalties), None
        inverse_curvatures = 1 / (self._variances * self._estimate_output_curvature(outputs, weights) + penalties)
        for _ in range(_MAX_STEPS):
            contrast_residuals = residuals if self._contrasts is None else self._contrasts @ residuals
            gradient = _apply_stacked(self._features.combine_rows, contrast_residuals) + penalty * parameters
            preconditioned_gradient = self._apply_preconditioner(gradient, inverse_curvatures)
            norm = compute_dots(gradient, preconditioned_gradient)
            can_predict = self._predicts_convergence and step_size is not None
            if can_predict and (xp.clip(step_size, 1, None) * norm <= tolerance).all():
                break
            norm_change = xp.clip(norm - compute_dots(previous_gradient, preconditioned_gradient), 0, None)
            momentum = self._divide_or_zero(norm_change, previous_norm)  # Polak-Ribière
            direction, previous_gradient = momentum * direction - preconditioned_gradient, gradient

            logit_change = self._expand_contrasts(_apply_stacked(self._features.combine_columns, direction))
            slope, penalty_curvature = compute_dots(gradient, direction), compute_dots(penalty * direction, direction)
            curvature = self._compute_curvature(outputs, logit_change, weights) + penalty_curvature
            step_size, start_slope = self._divide_or_zero(-slope, curvature), compute_dots(residuals, logit_change)
            while True:  # Newton's step along the line, shortened wherever it overshoots
                next_logits = logits + step_size * logit_change
                outputs = self._compute_outputs(next_logits)
                residuals = weights * (outputs - self._targets)
                end_slope = slope + compute_dots(residuals, logit_change) - start_slope + step_size * penalty_curvature
                is_overshot = step_size * end_slope > xp.clip(-0.5 * step_size * slope, tolerance, None)
                is_unconverged = abs(step_size * slope) > tolerance
                # Read both flags with one GPU synchronisation.
                has_overshot, has_unconverged_fit = xp.stack([is_overshot.any(), is_unconverged.any()]).tolist()
                if not has_overshot:
                    break
                step_size = xp.where(is_overshot, step_size / 2, step_size)
            parameters, logits = parameters + step_size * direction, next_logits
            if not has_unconverged_fit:
                break
            previous_norm = (
                norm * is_unconverged
            )  # a fit that has converged would accumulate momentum from rounding error
        return Solution(parameters, logits)

    def _extrapolate_path(
        self, solution: Solution, previous_solution: Solution, weights: DeviceArray, penalty: DeviceArray
    ) -> Solution:
        """Extrapolate linearly from the last two solutions, in each fit where that lowers the objective."""

        def compute_objective(parameters: DeviceArray, logits: DeviceArray) -> DeviceArray:
            loss = self._compute_dot_products(weights, self._compute_losses(logits)[:, None])
            return loss + self._compute_dot_products(penalty * parameters, parameters) / 2

        estimates = [2 * value - old_value for value, old_value in zip(solution, previous_solution, strict=True)]
        is_worse = compute_objective(*estimates) > compute_objective(*solution)
        return Solution(*(self._xp.where(is_worse, *values) for values in zip(solution, estimates, strict=True)))

    def read_rows(self, solution: Solution, fit_indices: Array, row_indices: Array) -> tuple[Array, Array]:
        """Return the (rows, outputs) logits and the losses of `row_indices`, each under its fit in `fit_indices`."""
        fits, rows = map(self._device.upload_array, (fit_indices, row_indices))
        logits = solution.logits[fits, :, rows]
        losses = self._compute_losses(logits, self._targets.T[rows])
        return self._device.download_array(logits), self._device.download_array(losses)

    def _compute_losses(self, logits: DeviceArray, targets: DeviceArray = None) -> DeviceArray:
        """Return the loss of each row of `logits`, whose second axis indexes the outputs."""
        targets = self._targets if targets is None else targets
        if not self._is_classification:
            return ((logits - targets) ** 2).sum(axis=1)
        return -self._xp.log((self._compute_outputs(logits) * targets).sum(axis=1) + 1e-30)

    def _compute_outputs(self, logits: DeviceArray) -> DeviceArray:
        if not self._is_classification:
            return logits
        probabilities = logits - self._xp.amax(logits, axis=1, keepdims=True)
        self._xp.exp(probabilities, out=probabilities)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def _compute_curvature(self, outputs: DeviceArray, logit_change: DeviceArray, weights: DeviceArray) -> DeviceArray:
        if not self._is_classification:
            return self._compute_dot_products(weights * logit_change, logit_change)
        logit_change = logit_change - (outputs * logit_change).sum(axis=1, keepdims=True)
        return self._compute_dot_products(weights * outputs * logit_change, logit_change)

    def _estimate_output_curvature(self, outputs: DeviceArray, weights: DeviceArray) -> DeviceArray:
        """Return the loss's mean second derivative in one logit. It vanishes as the classes are separated."""
        if not self._is_classification:
            return 1.0
        return self._compute_dot_products(weights * outputs, 1 - outputs).mean() / (len(self._targets) - 1)

    def _apply_preconditioner(self, vectors: DeviceArray, inverse_curvatures: DeviceArray) -> DeviceArray:
        """Multiply `vectors` by an approximate inverse Hessian, whose eigenvalues are `inverse_curvatures`."""
        if self._directions is None:
            return vectors * inverse_curvatures
        # The curvature of the last principal direction applies to all directions that were not computed.
        base_value = inverse_curvatures[..., :1] if self._directions.shape[1] < vectors.shape[2] else 0
        components = _apply_stacked(self._directions.combine_rows, vectors) * (inverse_curvatures - base_value)
        return vectors * base_value + _apply_stacked(self._directions.combine_columns, components)

    def _compute_dot_products(self, first: DeviceArray, second: DeviceArray) -> DeviceArray:
        return self._device.sum_products("fkn,fkn->f", first, second)[:, None, None]

    def _divide_or_zero(self, numerator: DeviceArray, denominator: DeviceArray) -> DeviceArray:
        return numerator / self._xp.where(denominator > 1e-30, denominator, np.inf)


def _apply_stacked(multiply: Callable[[DeviceArray], DeviceArray], stacked_vectors: DeviceArray) -> DeviceArray:
    return multiply(stacked_vectors.reshape(-1, stacked_vectors.shape[2])).reshape(*stacked_vectors.shape[:2], -1)
