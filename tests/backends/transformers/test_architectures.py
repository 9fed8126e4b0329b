"""Architectures whose defaults differ from those of common architectures, compared with unmodified transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import evalharness
from evalharness.backends.capabilities import Prompt
from tests.backends.transformers.reference import (
    PROMPTS,
    TEXTS,
    assert_close,
    assert_reference_likelihoods,
    compute_reference_means,
)
from tests.helpers import run_quietly

AUTO_CLASSES = {
    "mbart": "AutoModelForSeq2SeqLM",
    "t5gemma": "AutoModelForSeq2SeqLM",
    "mistral3": "AutoModelForImageTextToText",
}


@pytest.mark.slow
@pytest.mark.parametrize(("floor_scale", "attention_chunk_size"), [(4, 16), (4, 8192), (90, 8192)])
def test_llama4_matches_reference_above_floor_scale(build_tiny_model, floor_scale, attention_chunk_size):
    config = {"floor_scale": floor_scale, "attn_scale": 1.0, "attention_chunk_size": attention_chunk_size}
    assert_reference_likelihoods(build_tiny_model("llama4_text", "AutoModelForCausalLM", **config), PROMPTS)


@pytest.mark.slow
def test_top_k_attention_matches_reference_above_window_size(build_tiny_model):
    prompts = [prompt._replace(continuations=[" the", " river"]) for prompt in PROMPTS[:3]]
    assert_reference_likelihoods(build_tiny_model("doge", "AutoModelForCausalLM", keep_window_size=12), prompts)


@pytest.mark.slow
@pytest.mark.parametrize("family", AUTO_CLASSES)
def test_likelihoods_match_training_logits(build_tiny_model, family):
    directory = build_tiny_model(family, AUTO_CLASSES[family])
    question, answers = "The winter", [" the river hides", " a film"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = getattr(transformers, AUTO_CLASSES[family]).from_pretrained(directory).eval()
    context, expected = tokenizer(question).input_ids, []
    for answer in answers:
        target = tokenizer(answer, add_special_tokens=False).input_ids
        if model.config.is_encoder_decoder:
            logits = model(torch.tensor([context]), labels=torch.tensor([tokenizer(answer).input_ids])).logits[0]
        else:
            logits = model(torch.tensor([context + target])).logits[0, len(context) - 1 :]
        expected.append(logits.log_softmax(-1)[range(len(target)), target].sum().item())
    [response] = evalharness.load(directory).engine.score_continuations([Prompt("", (), question, answers)]).values
    np.testing.assert_allclose(response.value, expected, atol=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", AUTO_CLASSES)
def test_vectors_match_reference(build_tiny_model, family):
    directory = build_tiny_model(family, AUTO_CLASSES[family])
    expected = compute_reference_means(directory, TEXTS)
    assert_close(evalharness.load(directory).encode(TEXTS), expected)
    assert_close(evalharness.load(f"{directory},layer=all").encode(TEXTS)[:, -32:], expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", AUTO_CLASSES)
def test_generation_and_finetuning_succeed_or_report_reason(build_tiny_model, dataset_directory, family):
    directory, options = build_tiny_model(family, AUTO_CLASSES[family]), {"data_dir": dataset_directory, "limit": 2}
    [generated_result] = run_quietly(directory, "squad/v1", protocol="prompt", **options)
    assert generated_result.status == "scored", generated_result.traceback
    [finetuned_result] = run_quietly(
        f"{directory},epochs=1", "glue/sst2", protocol="finetune", train_limit=8, **options
    )
    if family == "mistral3":
        assert finetuned_result.reason.endswith("transformers has no classifier class for the model type 'mistral3'")
    else:
        assert finetuned_result.status == "scored", finetuned_result.traceback


def test_speech_model_is_rejected(build_tiny_model):
    dimensions = {
        f"{side}coder_{name}": 1 for side in ("en", "de") for name in ("layers", "attention_heads", "ffn_dim")
    }
    shutil.copytree(build_tiny_model("gpt2"), "speech")
    transformers.WhisperModel(transformers.WhisperConfig(d_model=4, **dimensions)).save_pretrained("speech")
    with pytest.raises(evalharness.InputError, match="not a text model"):
        evalharness.load("speech").encode(TEXTS)
