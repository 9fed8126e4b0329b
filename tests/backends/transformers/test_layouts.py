"""Every layout that an architecture supports, in float32 and bfloat16, compared with a plain forward pass."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

import evalharness
from evalharness.backends.capabilities import GenerationConfig, Prompt
from evalharness.backends.transformers import model_runner, prefix_tree, verification
from evalharness.backends.transformers.batching import Layout
from tests.backends.transformers import reference
from tests.tiny_hub import generate_sentence

PACKED, PADDED, EXACT = Layout
# The fastest layout of each architecture.
ENCODERS = {
    **dict.fromkeys(["bert", "roberta", "xlm-roberta", "electra", "albert", "distilbert", "clip_text_model"], PACKED),
    **dict.fromkeys(["modernbert", "mistral", "gpt2"], PACKED),
    **dict.fromkeys(["deberta-v2", "mpnet", "xlnet", "t5", "bloom", "mamba", "llama4_text"], PADDED),
    "convbert": EXACT,
}
LANGUAGE_MODELS = {
    **dict.fromkeys(["gpt2", "llama", "qwen3", "opt", "gpt_neox", "mixtral"], PACKED),
    **dict.fromkeys(["mistral", "gemma2", "gemma3_text", "gpt_oss"], PACKED),  # sliding windows, a logit cap, sinks
    **dict.fromkeys(["bloom", "mpt", "falcon"], PADDED),  # ALiBi
    **dict.fromkeys(["mamba", "lfm2"], PADDED),  # recurrent and convolutional layers
    **dict.fromkeys(["gpt_neo", "llama4_text", "t5", "bart"], PADDED),
}
CONFIG_OVERRIDES = {"llama4_text": {"floor_scale": 24, "attn_scale": 1.0, "attention_chunk_size": 16}}

rng = random.Random(0)
WORDS = " ".join(generate_sentence(rng) for _ in range(20)).split()
# These are longer than every window above, and together longer than a position table.
TEXTS = [" ".join(rng.sample(WORDS, word_count)) for word_count in (1, 2, 2, 5, 9, 10, 21, 24, 38, 40)]
PROMPTS = [
    Prompt("", shots, question, [" A", " the river", " the river hides", " the garden"])
    for shots in (reference.SHOTS, ())
    for question in TEXTS[1:8:2]
]


def iterate_layouts(adapter, model_type, fastest_layout, monkeypatch):
    """Restrict `adapter` to each layout from `fastest_layout` on, and check that verification selected that layout."""
    adapter.engine.uses_cache = False
    runner, selected_layouts = adapter.engine.backend.load_runner(model_type), []
    if runner.device.type == "cpu":  # several passes, with several tiles each
        runner.limits = runner.limits._replace(max_tokens=150)
        monkeypatch.setattr(prefix_tree, "_TILE_SIZE", 16)

    def get_layout(candidate):
        return getattr(candidate, "layout", candidate)

    def select_candidate(model, candidates, compute_outputs):
        if layout is not fastest_layout:
            candidates = [candidate for candidate in candidates if get_layout(candidate).value >= layout.value]
        selected_layouts.append(
            get_layout(candidate := verification.select_verified(model, candidates, compute_outputs))
        )
        return candidate

    monkeypatch.setattr(model_runner, "select_verified", select_candidate)
    for layout in list(Layout)[fastest_layout.value - 1 :]:
        runner._verifications.clear()
        selected_layouts.clear()
        yield layout
        # A GPU packs an encoder's inputs only for flash attention.
        may_pad = runner.device.type != "cpu" and model_type == "encoder" and layout is PACKED
        assert set(selected_layouts) == {layout} or (may_pad and selected_layouts == [PADDED])


def assert_within_bfloat16_error(actual, bfloat16_values, float32_values):
    assert np.abs(actual - float32_values).mean() <= 3 * np.abs(bfloat16_values - float32_values).mean()


@pytest.mark.slow
@pytest.mark.parametrize("family", ENCODERS)
def test_vectors_match_plain_forward_pass(build_tiny_model, monkeypatch, device, family):
    directory = build_tiny_model(family, **CONFIG_OVERRIDES.get(family, {}))
    expected, bfloat16_vectors = (
        reference.compute_reference_means(directory, TEXTS, dtype=dtype) for dtype in ("float32", "bfloat16")
    )
    adapter = evalharness.load(directory, device=device, dtype="float32")
    for _ in iterate_layouts(adapter, "encoder", ENCODERS[family], monkeypatch):
        reference.assert_close(adapter.encode(TEXTS), expected)
    adapter = evalharness.load(directory, device=device, dtype="bfloat16")
    for _ in iterate_layouts(adapter, "encoder", ENCODERS[family], monkeypatch):
        assert_within_bfloat16_error(adapter.encode(TEXTS), bfloat16_vectors, expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", LANGUAGE_MODELS)
def test_likelihoods_and_generations_match_plain_forward_pass(build_tiny_model, monkeypatch, device, family):
    auto_class = "AutoModelForSeq2SeqLM" if family in ("t5", "bart") else "AutoModelForCausalLM"
    directory = build_tiny_model(family, auto_class, **CONFIG_OVERRIDES.get(family, {}))
    models = [reference.ReferenceLanguageModel(directory, dtype) for dtype in ("float32", "bfloat16")]
    expected, bfloat16_scores = (
        np.array([model.compute_likelihoods(prompt.text, prompt.continuations) for prompt in PROMPTS])
        for model in models
    )
    expected_texts, config = [models[0].generate_line(prompt.text, 4) for prompt in PROMPTS], GenerationConfig(4)

    def score_prompts():
        return np.array([response.value for response in adapter.engine.score_continuations(PROMPTS).values])

    adapter = evalharness.load(directory, device=device, dtype="float32")
    for _ in iterate_layouts(adapter, "language model", LANGUAGE_MODELS[family], monkeypatch):
        np.testing.assert_allclose(score_prompts(), expected, atol=5e-4)
        assert [response.value for response in adapter.engine.generate_texts(PROMPTS, config).values] == expected_texts
    adapter = evalharness.load(directory, device=device, dtype="bfloat16")
    for _ in iterate_layouts(adapter, "language model", LANGUAGE_MODELS[family], monkeypatch):
        assert_within_bfloat16_error(score_prompts(), bfloat16_scores, expected)
        # Rounding can change a greedy token, and then every token after it.
        pairs = zip(adapter.engine.generate_texts(PROMPTS, config).values, expected_texts, strict=True)
        assert sum(response.value == text for response, text in pairs) >= len(PROMPTS) / 2


@pytest.mark.slow
@pytest.mark.parametrize(("family", "fastest_layout"), [("bert", PADDED), ("xlnet", EXACT), ("gpt2", EXACT)])
def test_logits_match_plain_forward_pass(build_tiny_model, monkeypatch, device, family, fastest_layout):
    directory = build_tiny_model(family, "AutoModelForSequenceClassification")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    rows = [(text, "It is splendid.") for text in TEXTS]
    with torch.no_grad():
        expected = [model(**tokenizer(*row, return_tensors="pt")).logits[0] for row in rows]
    adapter = evalharness.load(directory, device=device, dtype="float32")
    for _ in iterate_layouts(adapter, "classifier", fastest_layout, monkeypatch):
        reference.assert_close([response.value for response in adapter.engine.compute_logits(rows).values], expected)


def test_padding_token_in_text_keeps_its_position(build_tiny_model):
    directory, texts = build_tiny_model("roberta"), ["The river <pad> hides the bridge.", "<pad>", "A film"]
    reference.assert_close(
        evalharness.load(directory).encode(texts), reference.compute_reference_means(directory, texts)
    )


def test_concurrent_callers_get_their_own_vectors(build_tiny_model):
    adapter = evalharness.load(directory := build_tiny_model("bert"))
    adapter.engine.uses_cache, expected = False, reference.compute_reference_means(directory, TEXTS)
    adapter.encode(TEXTS)
    with ThreadPoolExecutor(4) as pool:
        for start, vectors in enumerate(pool.map(lambda start: adapter.encode(TEXTS[start % 8 :]), range(24))):
            reference.assert_close(vectors, expected[start % 8 :])
