"""Runs an evaluator on one task: once per seed, and again for each layer and for the shortcut."""

from dataclasses import replace
from typing import NamedTuple

from evalharness.backends.capabilities import TextEncoder
from evalharness.inference.engine import InferenceEngine
from evalharness.kinds.registry import KINDS
from evalharness.protocols.evaluator import EvaluationJob, Predictions
from evalharness.protocols.prediction import predict_examples
from evalharness.runner.plan import PlannedTask

_SHORTCUT_NAME = "second_text_alone"


class PredictionSets(NamedTuple):
    main: list[Predictions]  # one item per seed
    variants: dict[str, list[Predictions]]  # keyed by breakdown name


def predict_variants(
    planned_task: PlannedTask, job: EvaluationJob, engine: InferenceEngine, seed_count: int
) -> PredictionSets:
    evaluator, session = planned_task.evaluator, job.session
    if not job.task.as_published:  # so that no score depends on the row order
        training, pool = (split and split.select_rows(split.content_order) for split in (job.training, job.pool))
        job = replace(job, training=training, pool=pool)

    def predict_seeds(variant_job: EvaluationJob) -> list[Predictions]:
        seed_predictions = []
        for seed in range(job.seed, job.seed + (seed_count if evaluator.cross_validates else 1)):
            predictions = predict_examples(evaluator, replace(variant_job, seed=seed), engine)
            seed_predictions.append(
                replace(predictions, ties=KINDS[job.task.kind].find_ties(job.evaluation, predictions))
            )
        return seed_predictions

    try:
        prediction_sets = PredictionSets(predict_seeds(job), {})
        if engine.layer_count > 1 and TextEncoder in evaluator.requires:
            for layer_index in range(engine.layer_count - 1):
                layer_job = replace(job, session=session.get_variant(str(layer_index), layer_index))
                prediction_sets.variants[f"layer_{layer_index}"] = predict_seeds(layer_job)
            prediction_sets.variants[f"layer_{engine.layer_count - 1}"] = prediction_sets.main
        if planned_task.has_shortcut:
            splits = {name: getattr(job, name) for name in ("evaluation", "training", "pool")}
            splits = {name: split and replace(split, texts=split.texts[1:]) for name, split in splits.items()}
            prediction_sets.variants[_SHORTCUT_NAME] = predict_seeds(
                replace(job, session=session.get_variant(_SHORTCUT_NAME), **splits)
            )
        return prediction_sets
    finally:
        session.layer_embeddings.clear()
