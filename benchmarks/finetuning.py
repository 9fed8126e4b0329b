"""Fine-tuning on SST-2, against transformers' Trainer. Both load, train and predict, with the same hyperparameters.

`measure_convergence` checks the learning rate and the epoch count on held-out training rows, never the evaluation rows.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

import pandas as pd
import transformers

import evalharness
from benchmarks.common import Comparison, format_agreement, read_table, time_call
from benchmarks.hardware import format_peak_share
from benchmarks.models import prepare_encoder
from benchmarks.operation_counts import count_encoder_operations
from benchmarks.options import get_options

_BATCH_SIZE, _SCORING_BATCH_SIZE = 32, 64
_SEEDS = range(3)
_HELD_OUT_ROW_COUNT = 2000
_ACCURACY_TOLERANCE = 0.03  # evalharness and `Trainer` differ in shuffling and weight initialization


def _read_splits() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the training rows, further training rows that are held out, and the evaluation rows."""
    options = get_options()
    rows, evaluation = (
        read_table("nyu-mll/glue", "sst2", split)[["sentence", "label"]] for split in ("train", "validation")
    )
    rows = rows.drop_duplicates("sentence").sample(frac=1, random_state=0)
    rows, row_count = rows[~rows.sentence.isin(evaluation.sentence)], options.sizes.train_row_count
    return rows[:row_count], rows[row_count:][-_HELD_OUT_ROW_COUNT:][: options.limit], evaluation[: options.limit]


def _finetune_with_harness(
    source: str, training: pd.DataFrame, evaluation: pd.DataFrame, epoch_count: int, seed: int
) -> float:
    options = get_options()
    model = f"{source},learning_rate={options.sizes.learning_rate},epochs={epoch_count},train_batch_size={_BATCH_SIZE}"
    with tempfile.TemporaryDirectory() as directory:
        training.to_csv(training_path := Path(directory, "train.csv"), index=False)
        evaluation.to_csv(evaluation_path := Path(directory, "test.csv"), index=False)
        task = evalharness.OwnData(evaluation_path, train=training_path)
        runtime = {"device": options.device, "dtype": options.dtype, "out": Path(directory, "results"), "quiet": True}
        [result] = evalharness.run(model, task, protocol="finetune", seed=seed, **runtime)
    if result.status != "scored":
        raise SystemExit(f"fine-tuning {source} failed: {result.reason}")
    return result.metrics["accuracy"]


def _finetune_with_trainer(
    source: str, training: pd.DataFrame, evaluation: pd.DataFrame, epoch_count: int, seed: int
) -> float:
    options = get_options()
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    # evalharness and `Trainer` both keep float32 weights, and compute in `options.dtype`.
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source, dtype="float32")
    train_rows, scored_rows = (
        pd.DataFrame({**tokenizer(list(table.sentence), truncation=True), "label": list(table.label)}).to_dict(
            "records"
        )
        for table in (training, evaluation)
    )
    settings = {"learning_rate": options.sizes.learning_rate, "num_train_epochs": epoch_count, "weight_decay": 0.01}
    settings |= {"per_device_train_batch_size": _BATCH_SIZE, "per_device_eval_batch_size": _SCORING_BATCH_SIZE}
    settings |= {"warmup_steps": 0.1, "save_strategy": "no", "disable_tqdm": True, "report_to": "none"}
    settings |= {"use_cpu": options.device == "cpu", "bf16": options.dtype == "bfloat16"}
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = transformers.TrainingArguments(output_directory, seed=seed, **settings)
        trainer = transformers.Trainer(model, arguments, train_dataset=train_rows, processing_class=tokenizer)
        trainer.train()
        return float((trainer.predict(scored_rows).predictions.argmax(axis=1) == evaluation.label).mean())


def _format_scores(scores: Sequence[float]) -> str:
    return f"{fmean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"


def benchmark_finetuning() -> Iterator[Comparison]:
    source, (training, _, evaluation), epoch_count = prepare_encoder(), _read_splits(), get_options().sizes.epoch_count
    trainers = _finetune_with_harness, _finetune_with_trainer
    for finetune_model in trainers:  # warm-up, so that imports are not timed
        finetune_model(source, training[: 2 * _BATCH_SIZE], evaluation[:_BATCH_SIZE], 1, 0)
    rounds = [
        [value for trainer in trainers for value in time_call(trainer, source, training, evaluation, epoch_count, seed)]
        for seed in _SEEDS
    ]
    times, scores, peer_times, peer_scores = zip(*rounds, strict=True)
    # A difference within the range of `peer_scores` is not evidence of a fault.
    tolerance = max(_ACCURACY_TOLERANCE, max(peer_scores) - min(peer_scores))
    agreement = f"accuracy over three seeds, {_format_scores(scores)} against {_format_scores(peer_scores)}; "
    agreement += format_agreement(abs(fmean(scores) - fmean(peer_scores)), tolerance, "means")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    training_operation_count, scoring_operation_count = (
        count_encoder_operations(source, tokenizer(list(table.sentence), truncation=True).input_ids)
        for table in (training, evaluation)
    )
    # A backward pass costs two forward passes.
    operation_count = 3 * epoch_count * training_operation_count + scoring_operation_count
    yield Comparison(
        f"Fine-tune {Path(source).name}, {epoch_count} epochs of {len(training):,} SST-2 rows",
        "Trainer, padded by batch",
        median(peer_times),
        median(times),
        agreement,
        format_peak_share(operation_count, median(times)),
    )


def measure_convergence() -> Iterator[list[str]]:
    """Yield the accuracy on held-out training rows at half, once and twice the benchmark's epoch count."""
    source, (training, held_out_rows, _), sizes = prepare_encoder(), _read_splits(), get_options().sizes
    for epoch_count in (sizes.epoch_count // 2, sizes.epoch_count, 2 * sizes.epoch_count):
        accuracy = _finetune_with_harness(source, training, held_out_rows, epoch_count, 0)
        yield [Path(source).name, f"{sizes.learning_rate:g}", str(epoch_count), f"{accuracy:.3f}"]
