"""Architectures that need patches or special pooling, and chunked encoding of long documents."""

import copy
import random

import numpy as np
import pytest
import torch
import transformers

import evalharness
from tests import tiny_models
from tests.backends.transformers.reference import TEXTS, assert_close, compute_reference_means
from tests.helpers import assert_same_predictions, run_quietly
from tests.tiny_hub import generate_sentence

_rng = random.Random(0)
LONG_TEXTS = [" ".join(generate_sentence(_rng) for _ in range(sentence_count)) for sentence_count in (5, 8, 8)]


def compute_isolated_states(directory, text, layer=-1, global_attention=False, **config):
    """Return the hidden states of `text` from a newly loaded model."""
    model = transformers.AutoModel.from_pretrained(directory, **config).eval()
    inputs = dict(transformers.AutoTokenizer.from_pretrained(directory)(text, return_tensors="pt"))
    length = inputs["input_ids"].shape[1]
    if global_attention:
        inputs["global_attention_mask"] = (torch.arange(length) == 0).long()[None]
    with torch.no_grad():
        output = model(**inputs, output_hidden_states=True)
    return (output.last_hidden_state if layer == -1 else output.hidden_states[layer])[0, :length].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("layer", [-1, 1])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("longformer", {"global_attention": True}),
        ("big_bird", {}),
        ("reformer", {"hash_seed": 0, "num_buckets": [8, 8]}),
    ],
)
def test_long_context_output_is_independent_of_earlier_inputs(build_tiny_model, family, options, layer):
    directory, texts = build_tiny_model(family), [*LONG_TEXTS, *TEXTS[:4]]
    adapter = evalharness.load(f"{directory},layer={layer}")
    adapter.encode(["Short texts come first.", "So", "that both copies of the model meet one"])
    expected = [compute_isolated_states(directory, text, layer, **options).mean(axis=0) for text in texts]
    assert_close(adapter.encode(texts), expected)


def test_longformer_cls_token_has_global_attention(build_tiny_model):
    directory = build_tiny_model("longformer")
    expected = compute_isolated_states(directory, LONG_TEXTS[0], global_attention=True)[0]
    assert np.abs(expected - compute_isolated_states(directory, LONG_TEXTS[0])[0]).max() > 0.01
    assert_close(evalharness.load(f"{directory},pooling=cls").encode(LONG_TEXTS[:1])[0], expected)


def test_clip_returns_projected_text_vector(build_tiny_model):
    directory = build_tiny_model("clip")
    inputs = transformers.AutoTokenizer.from_pretrained(directory)(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.CLIPModel.from_pretrained(directory).get_text_features(**inputs).pooler_output
    assert_close(evalharness.load(directory).encode(TEXTS), expected)
    assert evalharness.load(f"{directory},pooling=mean").encode(TEXTS).shape[1] == 32


@pytest.mark.parametrize("family", ["openai-gpt", "llama"])
def test_decoder_vectors_match_reference(build_tiny_model, family):
    expected = compute_reference_means(build_tiny_model(family), TEXTS)
    assert_close(evalharness.load(build_tiny_model(family)).encode(TEXTS), expected)


class ReferenceEncoder:
    """Runs one forward pass per text, with transformers only."""

    def __init__(self, directory, family):
        config = {"hash_seed": 0, "num_buckets": [8, 8]} if family == "reformer" else {}
        self.model = transformers.AutoModel.from_pretrained(directory, **config).eval()
        self.tokenizer, self.family = transformers.AutoTokenizer.from_pretrained(directory), family

    @torch.no_grad()
    def run_model(self, text):
        inputs = dict(self.tokenizer(text, return_tensors="pt"))
        length = inputs["input_ids"].shape[1]
        if self.family == "longformer":
            inputs["global_attention_mask"] = (torch.arange(length) == 0).long()[None]
        if self.family == "clip":
            output = self.model.text_model(**inputs)
            return output.last_hidden_state[0], self.model.text_projection(output.pooler_output)[0]
        model = copy.deepcopy(self.model) if self.family == "big_bird" else self.model  # short texts mutate BigBird
        states = model(**inputs).last_hidden_state[0, :length]
        return states, states.mean(dim=0)

    def encode(self, texts):
        return torch.stack([self.run_model(text)[1] for text in texts])

    def encode_tokens(self, texts):
        for text in texts:
            encoding = self.tokenizer(text, return_offsets_mapping=True)
            indices = [index for index, sequence in enumerate(encoding.sequence_ids()) if sequence == 0]
            spans = [encoding.offset_mapping[index] for index in indices]
            offsets = [(start + (text[start] == " " and end - start > 1), end) for start, end in spans]
            yield self.run_model(text)[0][indices], offsets


@pytest.mark.slow
@pytest.mark.parametrize("family", [*tiny_models.SPECIAL_CASE_FAMILIES, "openai-gpt", "llama"])
def test_task_scores_match_reference(build_tiny_model, dataset_directory, pin_probe_penalty, family):
    evalharness.check_adapter(build_tiny_model(family))
    tasks = ["glue/rte", "superglue/wic", "squad/v1", "mmlu/astronomy"]
    results, expected = (
        run_quietly(model, tasks, data_dir=dataset_directory, limit=12, train_limit=30)
        for model in (build_tiny_model(family), ReferenceEncoder(build_tiny_model(family), family))
    )
    assert_same_predictions(results, expected, tolerance=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "gpt2", "clip"])
def test_chunking_affects_only_overlong_texts(build_tiny_model, family):
    model = f"{build_tiny_model(family)},max_length=48"
    truncated_adapter, chunked_adapter = (
        evalharness.load(f"{model},chunks=False"),
        evalharness.load(f"{model},chunks=True"),
    )
    assert_close(chunked_adapter.encode([*TEXTS[:3], ""]), truncated_adapter.encode([*TEXTS[:3], ""]))
    long_texts = [LONG_TEXTS[1] + suffix for suffix in (" It is splendid.", " It is dreadful.")]
    assert_close(*truncated_adapter.encode(long_texts))
    assert np.abs(np.subtract(*chunked_adapter.encode(long_texts))).max() > 1e-3
    assert chunked_adapter.engine.embed_texts(long_texts).stats.truncated_count == 0
    evalharness.check_adapter(chunked_adapter)


def test_document_vector_is_weighted_mean_of_windows(build_tiny_model):
    words = ["the"] * 9 + ["river"] * 7 + ["garden"] * 4  # one token each
    windows = [" ".join(words[start : start + 10]) for start in (0, 5, 10)]
    directory = build_tiny_model("bert")
    expected = np.average(compute_reference_means(directory, windows), axis=0, weights=[7, 5, 8])
    assert_close(evalharness.load(f"{directory},max_length=12,chunks=true").encode([" ".join(words)])[0], expected)
