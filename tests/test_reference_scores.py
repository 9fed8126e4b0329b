"""Published weights on the real data, against scores from other implementations."""

import json

import numpy as np
import pandas as pd
import pytest

import evalharness
from evalharness.common.spans import find_overlapping_tokens
from tests.helpers import read_prediction_table, run_quietly, score_task

pytestmark = pytest.mark.real


@pytest.mark.parametrize(("model", "expected"), [("minilm", 0.86716), ("distilbert", 0.67644)])
def test_stsb_similarity_matches_reference(real_data_directory, model, expected):
    result = score_task(model, "glue/stsb", protocol="similarity", data_dir=real_data_directory)
    assert result.metrics["spearman"] == pytest.approx(expected, abs=0.0005) and not result.partial


@pytest.mark.parametrize(
    ("task", "expected", "tolerance"),
    [
        ("mrpc", {"accuracy": 0.748, "f1": 0.834}, 0.01),
        ("rte", {"accuracy": 0.581}, 0.02),
        ("stsb", {"spearman": 0.875}, 0.01),
        ("cola", {"mcc": 0.11}, 0.01),
    ],
)
def test_minilm_probe_matches_scikit_learn(real_data_directory, task, expected, tolerance):
    result = score_task("minilm", f"glue/{task}", data_dir=real_data_directory)
    for metric, value in expected.items():
        assert result.metrics[metric] >= value - tolerance
    assert not result.partial


def test_glove_matches_reference(real_data_directory, glove_vectors_path):
    sst2, wordsim, simlex = run_quietly(
        glove_vectors_path, ["glue/sst2", "starter/wordsim353", "starter/simlex999"], data_dir=real_data_directory
    )
    assert sst2.score >= 0.674 - 0.01
    assert (wordsim.score, simlex.score) == pytest.approx((0.2781, 0.0422), abs=0.0005)


def test_every_builtin_task_is_scored_on_real_data(real_data_directory, glove_vectors_path):
    results = run_quietly(
        glove_vectors_path,
        ["glue", "superglue", "squad", "xnli", "mmlu"],
        data_dir=real_data_directory,
        train_limit=600,
    )
    assert {result.status for result in results} == {"scored"}
    subsampled_tasks = [result.task for result in results if result.n != result.data.official_rows]
    assert subsampled_tasks == ["glue/qqp", "superglue/record"]
    assert [result.units for result in results if result.task == "superglue/multirc"] == [953]


@pytest.mark.parametrize("case_index", range(3))
def test_mmlu_log_probabilities_match_reference(real_data_directory, reference_directory, case_index):
    expected = json.loads((reference_directory / "expected/mmlu.json").read_bytes())[case_index]
    result = score_task(
        expected["model"], f"mmlu/{expected['subject']}", shots=expected["shots"], data_dir=real_data_directory
    )
    np.testing.assert_allclose(np.stack(read_prediction_table(result).scores), expected["log_probs"], atol=0.001)
    assert round(result.score * result.n) == expected["correct"]


def test_finetuned_classifier_matches_model_card(real_data_directory):
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert round(872 * score_task(model, "glue/sst2", protocol="head", data_dir=real_data_directory).score) == 794


def test_reversed_label_order_needs_no_label_map(real_data_directory):
    result = score_task(
        "facebook/bart-large-mnli", "glue/mnli_matched", protocol="head", limit=150, data_dir=real_data_directory
    )
    assert result.score > 0.85


def test_finetuned_qa_model_matches_model_card(real_data_directory):
    result = score_task(
        "distilbert/distilbert-base-cased-distilled-squad", "squad/v1", limit=300, data_dir=real_data_directory
    )
    assert result.protocol == "head" and result.metrics == pytest.approx({"exact_match": 0.796, "f1": 0.870}, abs=0.06)


@pytest.mark.parametrize("model", ["minilm", "distilgpt2", "t5-small"])
def test_gold_spans_round_trip_through_token_offsets(real_data_directory, model):
    table = pd.read_parquet(next(real_data_directory.glob("rajpurkar/squad/*/validation*")))
    rows = table.loc[table.context.str.len().nlargest(60).index]  # each exceeds max_length
    token_vectors = evalharness.load(f"{model},max_length=256").encode_tokens(rows.context)
    for row, tokens in zip(rows.itertuples(), token_vectors, strict=True):
        text, start = row.answers["text"][0], row.answers["answer_start"][0]
        span_offsets = tokens.offsets[find_overlapping_tokens(tokens.offsets, start, start + len(text))]
        span_text = row.context[span_offsets[0, 0] : span_offsets[-1, 1]]
        assert text in span_text and len(span_text) <= len(text) + 3


def test_span_probe_outperforms_sliding_window_baseline(real_data_directory, glove_vectors_path):
    assert score_task(glove_vectors_path, "squad/v1", data_dir=real_data_directory).metrics["f1"] >= 0.22
