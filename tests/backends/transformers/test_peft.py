"""Checkpoints with a peft adapter, compared with peft's forward pass."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import evalharness
from evalharness.backends.capabilities import Prompt
from tests import tiny_models
from tests.backends.transformers.reference import TEXTS, assert_close
from tests.helpers import score_task

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]
CAUSAL, CLASSIFIER = "AutoModelForCausalLM", "AutoModelForSequenceClassification"
parametrize_layouts = pytest.mark.parametrize("with_base", [False, True])


def save_adapter(base, auto_class, task_type, with_base=False, model_options=None, added_token_count=0, **lora_options):
    """Write an adapter with random weights to ./adapted, and return peft's model and the tokenizer."""
    torch.manual_seed(1)
    model = getattr(transformers, auto_class).from_pretrained(base, **model_options or {})
    if added_token_count:
        model.resize_token_embeddings(model.config.vocab_size + added_token_count, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type=task_type, init_lora_weights=False, **lora_options))
    if with_base:
        shutil.copytree(base, "adapted")
        model.peft_config["default"].base_model_name_or_path = "./absent"
    model.save_pretrained("adapted", save_embedding_layers=bool(added_token_count))
    return model.eval().requires_grad_(False), transformers.AutoTokenizer.from_pretrained(base)


def compute_mean_states(model, tokenizer):
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    outputs = [model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True) for text in TEXTS]
    return np.array([output.hidden_states[-1][0].mean(0).numpy() for output in outputs])


def assert_peft_likelihood(model, tokenizer):
    token_ids, start = tokenizer("The winter the river").input_ids, len(tokenizer("The winter").input_ids)
    log_probs = model(input_ids=torch.tensor([token_ids])).logits[0, start - 1 :].log_softmax(-1)
    prompt = Prompt("", (), "The winter", [" the river"])
    [response] = evalharness.load("adapted").engine.score_continuations([prompt]).values
    expected = log_probs[range(len(token_ids) - start), token_ids[start:]].sum().item()
    assert response.value[0] == pytest.approx(expected, abs=5e-4)


@parametrize_layouts
@pytest.mark.parametrize(
    ("family", "auto_class", "task_type"),
    [
        ("bert", "AutoModel", "FEATURE_EXTRACTION"),
        ("bert", "AutoModelForMaskedLM", None),
        ("bert", CLASSIFIER, "SEQ_CLS"),
        ("llama", CAUSAL, "CAUSAL_LM"),
        ("t5", "AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM"),
    ],
)
def test_vectors_include_adapter(build_tiny_model, family, auto_class, task_type, with_base):
    base = build_tiny_model(family, auto_class)
    expected = compute_mean_states(*save_adapter(base, auto_class, task_type, with_base))
    assert_close(evalharness.load("adapted").encode(TEXTS), expected)
    assert np.abs(evalharness.load(base).encode(TEXTS) - expected).max() > 0.01


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"with_base": True, "use_dora": True}),
        ("llama", {"added_token_count": 3}),
        ("gpt2", {"with_base": True, "target_modules": ["c_attn", "lm_head"]}),  # lm_head is tied
    ],
)
def test_likelihoods_include_adapter(build_tiny_model, family, options):
    assert_peft_likelihood(*save_adapter(build_tiny_model(family, CAUSAL), CAUSAL, "CAUSAL_LM", **options))


def test_headless_adapter_applies_to_language_model(build_tiny_model):
    peft_model, tokenizer = save_adapter(build_tiny_model("llama", CAUSAL), "AutoModel", "FEATURE_EXTRACTION")
    model = transformers.AutoModelForCausalLM.from_pretrained(build_tiny_model("llama", CAUSAL))
    model.model = peft_model.get_base_model()
    assert_peft_likelihood(model, tokenizer)


@parametrize_layouts
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_classifier_is_loaded_from_adapter(build_tiny_model, family, with_base):
    model, tokenizer = save_adapter(build_tiny_model(family), CLASSIFIER, "SEQ_CLS", with_base, {"num_labels": 3})
    responses = evalharness.load("adapted").engine.compute_logits([(text,) for text in TEXTS]).values
    expected = [model(**tokenizer(text, return_tensors="pt")).logits[0].numpy() for text in TEXTS]
    assert_close([response.value for response in responses], expected)


def test_question_answering_head_is_loaded_from_adapter(build_tiny_model):
    model, tokenizer = save_adapter(build_tiny_model("bert"), "AutoModelForQuestionAnswering", "QUESTION_ANS")
    model.merge_and_unload().save_pretrained("merged")
    tokenizer.save_pretrained("merged")
    actual, expected = (
        evalharness.load(name).engine.find_answer_spans([TEXTS[2:4]]).values[0].value for name in ("adapted", "merged")
    )
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_finetuning_starts_from_merged_weights(build_tiny_model, dataset_directory, family):
    auto_class, task_type = (CAUSAL, "CAUSAL_LM") if family == "gpt2" else ("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM")
    expected = compute_mean_states(*save_adapter(build_tiny_model(family, auto_class), auto_class, task_type))
    options = {"protocol": "finetune", "data_dir": dataset_directory, "limit": 2, "train_limit": 4, "save_models": True}
    finetuned = score_task("adapted,learning_rate=1e-12,epochs=1", "glue/sst2", **options)
    assert_close(evalharness.load(finetuned.saved_model).encode(TEXTS), expected)


def test_revision_depends_on_base_model_and_adapter():
    base = tiny_models.save_model("bert", Path("base").resolve())
    save_adapter(base, "AutoModel", None)
    revisions = [evalharness.load("adapted").revision]
    tiny_models.save_model("bert", base, seed=1)
    revisions.append(evalharness.load("adapted").revision)
    save_adapter(base, "AutoModel", None, r=4)
    assert len({*revisions, evalharness.load("adapted").revision}) == 3


@parametrize_layouts
def test_incomplete_adapter_is_rejected(build_tiny_model, with_base):
    save_adapter(build_tiny_model("bert"), "AutoModel", None, with_base)
    tensors = load_file("adapted/adapter_model.safetensors")
    tensors.popitem()
    save_file(tensors, "adapted/adapter_model.safetensors")
    with pytest.raises(evalharness.InputError, match="missing adapter keys"):
        evalharness.load("adapted").encode(TEXTS)


def test_base_model_with_missing_weights_is_rejected(build_tiny_model):
    save_adapter(build_tiny_model("bert"), "AutoModel", None, with_base=True)
    tensors = load_file("adapted/model.safetensors")
    del tensors["encoder.layer.0.attention.self.query.weight"]
    save_file(tensors, "adapted/model.safetensors", {"format": "pt"})
    with pytest.raises(evalharness.InputError, match="is missing 1 of the model's weights"):
        evalharness.load("adapted").encode(TEXTS)


def test_prompt_tuning_and_unnamed_base_model_are_rejected(build_tiny_model):
    model = transformers.AutoModelForCausalLM.from_pretrained(build_tiny_model("llama", CAUSAL))
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(model, config).save_pretrained("adapted")
    with pytest.raises(evalharness.InputError, match="PROMPT_TUNING adapter"):
        evalharness.load("adapted").encode(TEXTS)
    path = Path("adapted/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": None}))
    with pytest.raises(evalharness.InputError, match="no 'base_model_name_or_path'"):
        evalharness.load("adapted")
