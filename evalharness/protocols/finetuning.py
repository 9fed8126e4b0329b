"""Fine-tunes all of a model's weights on a task, and predicts with the trained head."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evalharness.backends.finetuning import FineTuner, Hyperparameters
from evalharness.common import progress
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError
from evalharness.inference.engine import InferenceEngine
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.head import HeadEvaluator
from evalharness.tasks.sampling import assign_folds

_TUNING_FOLD_COUNT, _MIN_HELD_OUT_ROWS = 10, 10  # a grid search holds out one fold


class _FineTunedModel(NamedTuple):
    engine: InferenceEngine
    directory: Path
    hyperparameters: Hyperparameters
    trials: list[tuple[Hyperparameters, float]]


@dataclass
class FineTuningEvaluator(Evaluator):
    head_evaluator: HeadEvaluator
    requires = frozenset({FineTuner})
    cross_validates = True
    fold_count = 5

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        assert job.training is not None
        cache_key = compute_digest(
            "finetune", job.training.fingerprint, job.task.kind_values, list(job.tuning_scorer.metrics)
        )
        model = job.session.get_or_train_head(cache_key, job.seed, lambda: self._train_model(job, engine))
        predictions = self.head_evaluator.predict(job, model.engine)
        engine.backend.device = model.engine.backend.device
        return replace(
            predictions, hyperparameters=[model.hyperparameters], trials=model.trials, model_directory=model.directory
        )

    def _train_model(self, job: EvaluationJob, engine: InferenceEngine) -> _FineTunedModel:
        examples, checkpoint_paths = job.training, []
        assert examples
        training_set = self.head_evaluator.build_training_set(job, examples)
        grid, trials = engine.backend.get_hyperparameter_grid(job.seed), []
        if len(grid) > 1:
            is_held_out = assign_folds(examples, _TUNING_FOLD_COUNT, job.seed) == 0
            if is_held_out.all() or is_held_out.sum() < _MIN_HELD_OUT_ROWS:
                min_row_count = _MIN_HELD_OUT_ROWS * _TUNING_FOLD_COUNT
                raise InputError(f"a grid needs about {min_row_count} training rows or more, but got {len(examples)}")
            training = examples.select_rows(np.flatnonzero(~is_held_out))
            held_out_examples = examples.select_rows(np.flatnonzero(is_held_out))
            tuning_set = self.head_evaluator.build_training_set(job, training)
            for hyperparameters in grid:
                candidate, _ = engine.finetune_model(tuning_set, hyperparameters)
                values = self.head_evaluator.predict(
                    replace(job, training=training, evaluation=held_out_examples), candidate
                ).values
                candidate.close()
                score = job.tuning_scorer.compute_score(held_out_examples.targets, values, held_out_examples.units)
                trials.append((hyperparameters, score))
                checkpoint_paths.append(engine.get_checkpoint_path(tuning_set, hyperparameters))
                display_score = job.tuning_scorer.primary_metric.display_scale * score
                progress.log_message(
                    f"  {hyperparameters}: {display_score:.1f} on {len(held_out_examples):,} held-out training rows"
                )
        hyperparameters = max(trials, key=lambda trial: job.tuning_scorer.sign * trial[1])[0] if trials else grid[0]
        model = _FineTunedModel(*engine.finetune_model(training_set, hyperparameters), hyperparameters, trials)
        checkpoint_paths.append(engine.get_checkpoint_path(training_set, hyperparameters))

        def discard_model() -> None:
            model.engine.close()
            for path in filter(None, checkpoint_paths):
                path.unlink(missing_ok=True)

        job.session.cleanup_callbacks.append(discard_model)
        return model
