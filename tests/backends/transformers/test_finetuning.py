import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import f1_score

import evalharness
from evalharness.backends import onednn
from evalharness.backends.finetuning import Hyperparameters, TrainingSet
from evalharness.backends.transformers import trainer, training_data
from evalharness.backends.transformers.training_state import create_accelerator
from tests import tiny_models
from tests.helpers import encode_hashed_words, read_prediction_table, run_quietly, score_task, write_task

FAST_SETTINGS = "learning_rate=3e-3,train_batch_size=8"


@pytest.fixture(scope="module")
def build_model(build_tiny_model):
    return lambda family, **config: build_tiny_model(family, initializer_range=0.05, **config)


def run_finetuning(model, task, dataset_directory, settings=f"{FAST_SETTINGS},epochs=1", **options):
    return score_task(f"{model},{settings}", task, protocol="finetune", data_dir=dataset_directory, **options)


@pytest.mark.slow
@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_family_converges_and_saved_model_reproduces_scores(build_model, dataset_directory, family):
    finetuned_result = run_finetuning(
        build_model(family), "glue/sst2", dataset_directory, f"{FAST_SETTINGS},epochs=8", save_models=True
    )
    assert finetuned_result.score > 0.9 and [record.epochs for record in finetuned_result.finetuning] == [8]
    reloaded_result = score_task(finetuned_result.saved_model, "glue/sst2", protocol="head", data_dir=dataset_directory)
    assert np.array_equal(
        *(np.stack(read_prediction_table(result).scores) for result in (finetuned_result, reloaded_result))
    )
    assert not list(Path("cache").rglob("*.pt"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2", "t5"])
@pytest.mark.parametrize("task", ["glue/stsb", "superglue/copa", "superglue/wic", "squad/v2"])
def test_saved_model_reproduces_predictions_for_each_head_type(build_model, dataset_directory, family, task):
    is_converged = family == "bert"
    settings = f"{FAST_SETTINGS},epochs={12 if is_converged else 1},max_length=64"
    finetuned_result = run_finetuning(
        build_model(family),
        task,
        dataset_directory,
        settings,
        save_models=True,
        train_limit=None if is_converged else 24,
    )
    reloaded_result = score_task(
        finetuned_result.saved_model,
        task,
        protocol="head",
        data_dir=dataset_directory,
        train_limit=None if is_converged else 24,
    )
    assert read_prediction_table(reloaded_result).prediction.equals(
        read_prediction_table(finetuned_result).prediction
    ) and (finetuned_result.score > 0.8 or not is_converged)


@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2", "t5"])
@pytest.mark.parametrize("head_type", ["classification", "question_answering"])
def test_loss_is_padding_invariant(build_model, family, head_type):
    runner = evalharness.load(build_model(family)).engine.backend.load_with_new_head(
        "reader" if head_type == "question_answering" else "classifier", ["a", "b"]
    )
    rows = [[("How?", "It is splendid.")], [("How is the river?", "The film hides the garden. It is splendid.")]]
    targets = (
        [[text.index("spl"), len(text) - 1] for [(_, text)] in rows] if head_type == "question_answering" else [0, 1]
    )
    examples = training_data.build_examples(runner, TrainingSet(head_type, ["a", "b"], rows, targets))
    unpadded_loss = sum(training_data.compute_total_loss(runner, head_type, [example]).item() for example in examples)
    assert training_data.compute_total_loss(runner, head_type, examples).item() == pytest.approx(
        unpadded_loss, abs=1e-4
    )
    for example in examples if head_type == "question_answering" else ():
        answer = example.inputs[0]["input_ids"][example.target[0] : example.target[1] + 1]
        assert runner.tokenizer.decode(answer).strip() == "splendid"


def test_trainer_matches_reference_training_loop(build_model):
    directory = build_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    texts, labels = ["It is splendid.", "The river is dreadful.", "garden", "The film hides the bridge."], [1, 0, 0, 1]
    training_set = TrainingSet("classification", ["a", "b"], [[(text,)] for text in texts], labels)
    adapter = evalharness.load(directory)
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    reference.load_state_dict(
        (runner := adapter.engine.backend.load_with_new_head("classifier", training_set.labels)).model.state_dict()
    )
    with create_accelerator(runner.device, "float32", is_distributed=False) as accelerator:
        trainer.Trainer(runner, training_set, Hyperparameters(1e-3, 4, 5, 0), accelerator).train_model(None, None)

    inputs = runner.tokenizer(texts, padding=True, return_tensors="pt")
    parameter_groups = [
        {
            "params": [tensor for tensor in reference.parameters() if (tensor.ndim > 1) == bool(weight_decay)],
            "weight_decay": weight_decay,
        }
        for weight_decay in (0, 0.01)
    ]
    optimizer = torch.optim.AdamW(parameter_groups, lr=1e-3)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, 5)
    for _ in range(5):
        reference(**inputs, labels=torch.tensor(labels)).loss.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1)
        optimizer.step(), scheduler.step(), optimizer.zero_grad()
    torch.testing.assert_close(runner.model(**inputs).logits, reference(**inputs).logits, atol=1e-5, rtol=0)


def test_apply_linear_gradients_match_torch():
    for weights in (torch.randn(5, 7, requires_grad=True), torch.randn(7, 5, requires_grad=True).T):
        arguments = torch.randn(2, 3, 7, requires_grad=True), weights, torch.randn(5, requires_grad=True)
        functions = onednn.apply_linear, torch.nn.functional.linear
        actual, expected = (function(*arguments).square().sum() for function in functions)
        torch.testing.assert_close(
            torch.autograd.grad(actual, arguments), torch.autograd.grad(expected, arguments), atol=1e-4, rtol=1e-4
        )


@pytest.mark.slow
def test_regression_predictions_use_target_scale(build_model):
    rows = {"text": ["It is dreadful.", "It is splendid."] * 30, "label": [1000.0, 3000.0] * 30}
    task = write_task({"train": rows, "validation": rows}, kind="graded", labels=[], metrics="pearson")
    table = read_prediction_table(run_finetuning(build_model("bert"), task, None, f"{FAST_SETTINGS},epochs=12"))
    np.testing.assert_allclose(table.prediction, table.label, atol=250)


@pytest.mark.slow
def test_xnli_languages_share_one_training_run(build_model, dataset_directory, monkeypatch):
    calls, train_model = [], trainer.Trainer.train_model
    monkeypatch.setattr(trainer.Trainer, "train_model", lambda *arguments: calls.append(1) or train_model(*arguments))
    results = run_quietly(
        f"{build_model('bert')},epochs=1", "xnli", protocol="finetune", data_dir=dataset_directory, limit=6, seeds=2
    )
    assert (len(calls), [len(result.seed_scores) for result in results]) == (2, [2] * 15)


@pytest.mark.slow
def test_grid_search_uses_only_training_rows(build_model):
    train_split = {
        "text": [f"{row_index} {['dreadful', 'splendid'][row_index % 2]}" for row_index in range(120)],
        "label": [0, 1] * 60,
    }
    # The inverted validation labels favour an untrained model.
    task = write_task({"train": train_split, "validation": train_split | {"label": [1, 0] * 60}})
    result = run_finetuning(build_model("bert"), task, None, "learning_rate=1e-9/3e-3,train_batch_size=8,epochs=6")
    assert [point.held_out_score > 0.9 for point in result.grid] == [False, True]
    assert result.finetuning[0].learning_rate == 3e-3 and result.score < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("is_corrupt", [False, True])
def test_interrupted_run_resumes_with_identical_scores(build_model, dataset_directory, monkeypatch, is_corrupt):
    expected = run_finetuning(build_model("bert"), "glue/rte", dataset_directory, out="uninterrupted")
    steps, run_step = [], trainer.Trainer._run_step

    def interrupt_step(*arguments):
        steps.append(arguments[2])
        if len(steps) == 6:
            raise KeyboardInterrupt
        run_step(*arguments)

    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_run_step", interrupt_step)
    with pytest.raises(KeyboardInterrupt):
        run_finetuning(build_model("bert"), "glue/rte", dataset_directory)
    if is_corrupt:  # inside a tensor, where torch.load detects nothing
        [checkpoint] = Path("cache").rglob("*.pt")
        with checkpoint.open("r+b") as file:
            file.seek(checkpoint.stat().st_size // 4)
            file.write(b"\x01" * 16)
    resumed_result = run_finetuning(build_model("bert"), "glue/rte", dataset_directory)
    assert steps == [*range(6), *range(0 if is_corrupt else 5, 15)]
    assert np.array_equal(*(np.stack(read_prediction_table(result).scores) for result in (expected, resumed_result)))


@pytest.mark.slow
def test_mixed_precision_training_converges(build_model, dataset_directory):
    assert (
        run_finetuning(
            build_model("bert"), "glue/sst2", dataset_directory, f"{FAST_SETTINGS},epochs=8", dtype="bfloat16"
        ).score
        > 0.9
    )


@pytest.mark.slow
def test_single_file_is_cross_validated(build_model, run_cli):
    Path("r.csv").write_text(
        "text,label\n"
        + "".join(
            f"{row_index} {keyword},{keyword}\n" for row_index in range(30) for keyword in ("dreadful", "splendid")
        )
    )
    result = run_finetuning(build_model("bert"), "r.csv", None, f"{FAST_SETTINGS},epochs=10")
    assert len(result.finetuning) == 5 and result.score > 0.9
    assert (
        "no single model"
        in run_cli("run", "-m", build_model("bert"), "-t", "r.csv", "--protocol", "finetune", "--save-models").error
    )


@pytest.mark.slow
def test_cross_validated_grid_is_recorded(build_model):
    Path("r.csv").write_text(
        "text,label\n" + "".join(f"text {row_index},{'ab'[row_index % 2]}\n" for row_index in range(130))
    )
    result = run_finetuning(build_model("bert"), "r.csv", None, "learning_rate=1e-3/3e-3,train_batch_size=128,epochs=1")
    assert len(result.finetuning) == 5 and {point.learning_rate for point in result.grid} == {1e-3, 3e-3}


@pytest.mark.slow
def test_seeds_report_mean_and_std_on_identical_rows(dataset_directory, run_cli):
    rng = np.random.default_rng(0)
    Path("r.csv").write_text(
        "text,label\n"
        + "".join(f"w{rng.integers(40) + row_index % 2 * 9} x{row_index},{row_index % 2}\n" for row_index in range(120))
    )
    result = score_task(encode_hashed_words, "r.csv", seeds=3)
    table = read_prediction_table(result)
    prediction_sets = [table[name] for name in ("prediction", "prediction_seed1", "prediction_seed2")]
    expected_scores = [
        ((predictions == table.label).mean() + f1_score(table.label, predictions, average="macro")) / 2
        for predictions in prediction_sets
    ]
    assert (
        result.seed_scores == pytest.approx(expected_scores)
        and result.seed_scores[1] == score_task(encode_hashed_words, "r.csv", seed=1).score
    )
    assert (
        result.score == pytest.approx(np.mean(expected_scores))
        and result.spread == pytest.approx(np.std(expected_scores, ddof=1)) != 0
    )
    assert f"±{100 * result.spread:.1f}" in Path("results/leaderboard.md").read_text("utf-8")
    limited_results = [
        json.loads(run_cli("run", "-m", "bow", "-t", "r.csv", "--limit", 50, "--seeds", seed_count, "--json").out)[0]
        for seed_count in (1, 2)
    ]
    assert limited_results[0]["data"] == limited_results[1]["data"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m tfidf --protocol finetune", "only a transformers model"),
        ("-m {},epochs=2", "add --protocol finetune"),
        ("-m {},pooling=max --protocol finetune", "would ignore it"),
        ("-m {} --save-models", "add --protocol finetune"),
        ("-m {},learning_rate=fast --protocol finetune", "valid number"),
        ("-m bow --protocol similarity --seeds 2", "seeds=2 requires probe or finetune"),
    ],
)
def test_inapplicable_options_are_rejected(build_model, dataset_directory, run_cli, arguments, message):
    assert (
        message
        in run_cli(
            "run", "-t", "glue/stsb", "--data-dir", dataset_directory, *arguments.format(build_model("bert")).split()
        ).error
    )
