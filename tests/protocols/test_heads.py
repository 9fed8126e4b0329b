"""Fine-tuned heads, compared with transformers run on one example at a time."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import evalharness
from tests import tiny_hub
from tests.helpers import read_prediction_table, run_quietly, score_task, write_task

CLASSIFIER_CLASS, QA_CLASS = "AutoModelForSequenceClassification", "AutoModelForQuestionAnswering"
SPAN_TASK = {"kind": "span", "labels": [], "texts": ["question", "context"], "answers": "answers.text"}
SPAN_TASK |= {"metrics": ["exact_match", "f1"], "protocols": "head"}


@torch.no_grad()
def compute_reference_outputs(directory, auto_class, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = getattr(transformers, auto_class).from_pretrained(directory).eval()
    return [model(**tokenizer(*row, return_tensors="pt")) for row in rows]


def compute_reference_logits(directory, task):
    columns, classes = tiny_hub.GLUE[task]
    table = tiny_hub.generate_rows(columns, classes, 72, "mnli_matched" if task == "mnli" else task)
    rows = zip(*(table[name] for name in columns), strict=True)
    return torch.cat([output.logits for output in compute_reference_outputs(directory, CLASSIFIER_CLASS, rows)])


def generate_question_rows():
    return [(row["question"], row["context"]) for row in tiny_hub.generate_squad(6, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "roberta", "xlnet", "gpt2", "bart"])
def test_labels_are_matched_by_name(build_tiny_model, dataset_directory, family):
    directory = build_tiny_model(family, CLASSIFIER_CLASS, id2label={0: "CONTRADICTION", 1: "Neutral", 2: "entailment"})
    expected = compute_reference_logits(directory, "mnli").log_softmax(1).flip(1)
    table = read_prediction_table(
        score_task(directory, "glue/mnli_matched", data_dir=dataset_directory, protocol="head")
    )
    np.testing.assert_allclose(np.stack(table.scores), expected, atol=1e-4)
    assert table.prediction.tolist() == expected.argmax(1).tolist()


@pytest.mark.slow
def test_mismatched_label_names_require_label_map(build_tiny_model, dataset_directory, run_cli):
    def get_error(model):
        return run_cli(
            "run", "-m", model, "-t", "glue/sst2", "--data-dir", dataset_directory, "--protocol", "head"
        ).error

    directory = build_tiny_model("bert", CLASSIFIER_CLASS)
    assert "add ,label_map=LABEL_0:CLASS/LABEL_1:CLASS" in get_error(directory)
    assert "Did you mean 'LABEL_1'" in get_error(f"{directory},label_map=LABEL1:positive")
    assert "but the task's classes are" in get_error(f"{directory},label_map=LABEL_0:positive/LABEL_1:positive")
    label_maps = ["LABEL_0:negative/LABEL_1:positive", "LABEL_0:positive/LABEL_1:negative"]
    models = [f"{directory},label_map={label_map}" for label_map in label_maps]
    identity_result, swapped_result = run_quietly(models, "glue/sst2", data_dir=dataset_directory, protocol="head")
    expected = compute_reference_logits(directory, "sst2").argmax(1).tolist()
    assert read_prediction_table(identity_result).prediction.tolist() == expected
    assert (1 - read_prediction_table(swapped_result).prediction).tolist() == expected


@pytest.mark.slow
def test_label_map_can_merge_labels(build_tiny_model, dataset_directory):
    directory = build_tiny_model("bert", CLASSIFIER_CLASS, id2label={0: "CONTRADICTION", 1: "Neutral", 2: "entailment"})
    model = f"{directory},label_map=CONTRADICTION:not_entailment/Neutral:not_entailment"
    entailment_probabilities = compute_reference_logits(directory, "rte").softmax(1)[:, 2]
    table = read_prediction_table(score_task(model, "glue/rte", data_dir=dataset_directory, protocol="head"))
    expected = np.column_stack([entailment_probabilities, 1 - entailment_probabilities])
    np.testing.assert_allclose(np.exp(np.stack(table.scores)), expected, atol=1e-4)


def test_regression_head_applies_only_to_regression_tasks(build_tiny_model, dataset_directory):
    directory = build_tiny_model("bert", CLASSIFIER_CLASS, num_labels=1)
    stsb_result, rte_result = run_quietly(
        directory, ["glue/stsb", "glue/rte"], data_dir=dataset_directory, protocol="head"
    )
    expected = compute_reference_logits(directory, "stsb")[:, 0]
    np.testing.assert_allclose(read_prediction_table(stsb_result).prediction, expected, atol=1e-4)
    assert (rte_result.status, rte_result.reason) == ("not_applicable", "the model's head is for regression")


def test_missing_head_is_rejected(build_tiny_model, dataset_directory):
    with pytest.raises(evalharness.InputError, match="no fine-tuned head"):
        run_quietly(build_tiny_model("bert"), "squad/v1", data_dir=dataset_directory, protocol="head")
    config = Path(shutil.copytree(build_tiny_model("bert"), "headless"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": ["BertForQuestionAnswering"]}))
    [result] = run_quietly("headless", "squad/v1", data_dir=dataset_directory)
    assert result.score is None and "is missing 2 of the model's weights" in result.reason


@pytest.mark.parametrize("family", ["bert", "roberta", "xlnet"])
def test_span_confidence_is_relative_to_cls_score(build_tiny_model, family):
    directory, rows = build_tiny_model(family, QA_CLASS), generate_question_rows()
    column_step, passage_column, cls_index = (-1, 0, -1) if family == "xlnet" else (1, 1, 0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    outputs = compute_reference_outputs(directory, QA_CLASS, [row[::column_step] for row in rows])
    responses = evalharness.load(directory).engine.find_answer_spans(rows).values
    for row, output, response in zip(rows, outputs, responses, strict=True):
        encoded = tokenizer(*row[::column_step], return_offsets_mapping=True)
        start_logits, end_logits = output.start_logits[0], output.end_logits[0]
        positions = [index for index, column in enumerate(encoded.sequence_ids()) if column == passage_column]
        spans = [(start, end) for start in positions for end in positions if start <= end < start + 30]
        score, start, end = max((start_logits[start] + end_logits[end], start, end) for start, end in spans)
        expected = row[1][encoded.offset_mapping[start][0] : encoded.offset_mapping[end][1]]
        assert row[1][response.value.start : response.value.end].strip() == expected.strip()
        null_score = start_logits[cls_index] + end_logits[cls_index]
        assert response.value.confidence == pytest.approx((score - null_score).item(), abs=1e-4)


@pytest.fixture(scope="module")
def keyword_qa_directory(build_tiny_model, tmp_path_factory):
    """The directory of a question-answering model whose weights select the word "splendid"."""
    source_directory = build_tiny_model("bert", QA_CLASS, num_hidden_layers=0)
    directory = Path(shutil.copytree(source_directory, tmp_path_factory.mktemp("keyword_qa_directory") / "model"))
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.fill_("LayerNorm.weight" in name)
        model.bert.embeddings.word_embeddings.weight[tokenizer.vocab["splendid"], 0] = 1
        model.qa_outputs.weight[:, 0] = 1
    model.save_pretrained(directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("max_length", [12, 17, 128])
def test_sliding_windows_find_answer_at_any_position(keyword_qa_directory, max_length):
    contexts = [f"  é {'the ' * position}Splendid{' a' * (199 - position)}" for position in range(200)]
    rows = {
        "question": ["it " * (index % 70) for index in range(200)],
        "context": contexts,
        "answers": [{"text": ["Splendid"]}] * 200,
    }
    result = score_task(
        f"{keyword_qa_directory},max_length={max_length}", write_task({"validation": rows}, **SPAN_TASK)
    )
    assert set(read_prediction_table(result).prediction) == {"Splendid"}
    assert result.texts.truncated == sum(index % 70 > max_length // 4 for index in range(200))


def test_squad_defaults_to_head_and_fits_no_answer_threshold(keyword_qa_directory, dataset_directory):
    v1_result, v2_result = run_quietly(keyword_qa_directory, "squad", data_dir=dataset_directory)
    assert (v1_result.protocol, v1_result.threshold, v1_result.data.train_rows) == ("head", None, None)
    assert v1_result.score == 1 and v2_result.threshold > 0
    assert v2_result.metrics == dict.fromkeys(["exact_match", "f1", *v2_result.breakdowns], 1)


def test_threshold_is_class_balanced_and_ignores_evaluation_labels(keyword_qa_directory):
    def build_split(true_positive_count, false_positive_count, true_negative_count):
        """Return a split. A positive is a question that the model answers with high confidence."""
        contexts = ["It is splendid."] * (true_positive_count + false_positive_count)
        contexts += ["It is ordinary."] * true_negative_count
        answers = [{"text": ["splendid"]}] * true_positive_count
        answers += [{"text": []}] * (false_positive_count + true_negative_count)
        return {"question": [f"Q{index}" for index in range(len(contexts))], "context": contexts, "answers": answers}

    splits = {"train": build_split(5, 20, 20), "validation": build_split(1, 30, 2)}
    task = write_task(splits, **SPAN_TASK, unanswerable=True, train_split="train")
    is_answered = read_prediction_table(score_task(keyword_qa_directory, task)).prediction != ""
    # Answering loses 20 rows and gains 5. Weighted by class, it gains all of one class and loses half of the other.
    assert is_answered.tolist() == [True] * 31 + [False] * 2


@pytest.mark.parametrize(("family", "padding_side"), [("bert", "left"), ("roberta", "left"), ("xlnet", "right")])
def test_answer_spans_are_independent_of_padding_side(build_tiny_model, family, padding_side):
    directory, rows = build_tiny_model(family, QA_CLASS), generate_question_rows()
    shutil.copytree(directory, "padded")
    transformers.AutoTokenizer.from_pretrained(directory, padding_side=padding_side).save_pretrained("padded")
    expected = evalharness.load(directory).engine.find_answer_spans(rows).values
    assert evalharness.load("padded").engine.find_answer_spans(rows).values == expected


@pytest.mark.parametrize(("saved_config", "column_step"), [({}, -1), ({"finetuned_passage_first": False}, 1)])
def test_saved_qa_model_uses_training_column_order(build_tiny_model, saved_config, column_step):
    directory, row = shutil.copytree(build_tiny_model("bert", QA_CLASS), "saved"), ("How is the film?", "river")
    transformers.AutoTokenizer.from_pretrained(directory, padding_side="left").save_pretrained(directory)
    path = Path(directory, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"finetuned_max_length": 64} | saved_config))
    [output] = compute_reference_outputs(directory, QA_CLASS, [row[::column_step]])
    logits = (output.start_logits + output.end_logits)[0]
    [response] = evalharness.load(directory).engine.find_answer_spans([row]).values
    assert response.value.confidence == pytest.approx(
        (logits[1 if column_step == -1 else -2] - logits[0]).item(), abs=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "task_suffix"), [("bert", "SequenceClassification"), ("bert", "QuestionAnswering"), ("gpt2", "CausalLM")]
)
def test_heads_and_language_models_pass_conformance_check(build_tiny_model, family, task_suffix):
    evalharness.check_adapter(build_tiny_model(family, f"AutoModelFor{task_suffix}"))
