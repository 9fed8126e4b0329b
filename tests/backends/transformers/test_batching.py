"""The batch planner, prefix trees and batched generation, also with the settings that an accelerator gets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalharness
from evalharness.backends import devices
from evalharness.backends.capabilities import GenerationConfig, Prompt
from evalharness.backends.transformers import prefix_tree
from evalharness.backends.transformers.batching import BatchLimits, Layout, group_by_prefix, plan_batches
from tests.backends.transformers import reference
from tests.backends.transformers.test_layouts import PROMPTS

PHRASES = st.lists(st.sampled_from([" the", " river", " a"]), min_size=1, max_size=9).map("".join)


def load_uncached(directory, model_type):
    engine = evalharness.load(directory, device="cpu").engine
    engine.uses_cache = False
    return engine, engine.backend.load_runner(model_type)


@given(
    st.lists(st.integers(1, 40), max_size=40),
    st.integers(1, 100),
    st.none() | st.integers(1, 6),
    st.sampled_from(Layout),
)
def test_batches_partition_inputs_within_limits(length_list, max_tokens, max_inputs, layout):
    lengths = np.array(length_list, np.int64)
    batches = list(plan_batches(lengths, BatchLimits(max_tokens, max_inputs, call_tokens=5), layout))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        token_count = lengths[batch].sum() if layout is Layout.PACKED else len(batch) * lengths[batch].max()
        assert len(batch) == 1 or (token_count <= max_tokens and len(batch) <= (max_inputs or np.inf))
        assert token_count - lengths[batch].sum() <= 5 * (layout is Layout.PADDED)


@given(st.lists(st.lists(st.integers(0, 1), max_size=7), min_size=1, max_size=12), st.integers(0, 8))
def test_groups_partition_inputs_and_share_their_prefix(token_lists, min_saved_tokens):
    groups = list(group_by_prefix([np.array(tokens, np.int32) for tokens in token_lists], min_saved_tokens))
    assert sorted(index for _, group in groups for index in group) == list(range(len(token_lists)))
    for prefix_length, group in groups:
        [prefix] = {tuple(token_lists[index][:prefix_length]) for index in group}
        assert len(prefix) == prefix_length


@pytest.mark.slow
@pytest.mark.parametrize("is_accelerator", [False, True])
@pytest.mark.parametrize("family", ["mistral", "bloom"])
def test_random_prompts_match_reference_under_any_limits(build_tiny_model, monkeypatch, family, is_accelerator):
    monkeypatch.setattr(devices, "is_accelerator", lambda device: is_accelerator)
    directory = build_tiny_model(family, "AutoModelForCausalLM")
    (engine, runner), reference_model = (
        load_uncached(directory, "language model"),
        reference.ReferenceLanguageModel(directory),
    )

    @settings(max_examples=12)
    @given(
        st.lists(st.tuples(PHRASES, st.lists(PHRASES, min_size=1, max_size=3)), min_size=1, max_size=6),
        st.builds(
            BatchLimits, st.integers(1, 40), st.none() | st.integers(1, 4), st.integers(0, 8), st.integers(0, 60)
        ),
        st.integers(1, 8),
    )
    def check_prompts(rows, limits, tile_size):
        prompts, runner.limits = [Prompt("", (), *row) for row in rows], limits
        monkeypatch.setattr(prefix_tree, "_TILE_SIZE", tile_size)
        for prompt, response in zip(prompts, engine.score_continuations(prompts).values, strict=True):
            expected = reference_model.compute_likelihoods(prompt.text, prompt.continuations)
            np.testing.assert_allclose(response.value, expected, atol=5e-4)
        texts = [response.value for response in engine.generate_texts(prompts, GenerationConfig(3)).values]
        assert texts == [reference_model.generate_line(prompt.text, 3) for prompt in prompts]

    check_prompts()


@pytest.mark.slow
@pytest.mark.parametrize("is_accelerator", [False, True])
@pytest.mark.parametrize("family", ["llama", "bloom", "mamba", "bart"])
def test_row_leaves_batch_at_stop_string(build_tiny_model, monkeypatch, family, is_accelerator):
    monkeypatch.setattr(devices, "is_accelerator", lambda device: is_accelerator)
    directory = build_tiny_model(family, "AutoModelForSeq2SeqLM" if family == "bart" else "AutoModelForCausalLM")
    engine, runner = load_uncached(directory, "language model")
    full_texts = [response.value for response in engine.generate_texts(PROMPTS, GenerationConfig(20, ())).values]
    stop = next(text[3:6] for text in full_texts if text[3:6].isalpha() and text[3:6].isascii())
    row_counts = []
    runner.model.register_forward_hook(
        lambda module, inputs, output: row_counts.append(output.logits.shape[:2].numel())
    )
    engine.generate_texts(PROMPTS, GenerationConfig(20, ()))
    full_row_count = sum(row_counts)
    texts = [response.value for response in engine.generate_texts(PROMPTS, GenerationConfig(20, (stop,))).values]
    assert texts == [text.partition(stop)[0].strip() for text in full_texts]
    assert sum(row_counts) - full_row_count < full_row_count


def test_generation_ends_at_last_position(build_tiny_model, monkeypatch):
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    directory = build_tiny_model("gpt2", "AutoModelForCausalLM", n_positions=24)
    prompts = [Prompt("", (), " the" * token_count) for token_count in (22, 19, 3)]
    responses = evalharness.load(directory).engine.generate_texts(prompts, GenerationConfig(3)).values
    reference_model = reference.ReferenceLanguageModel(directory)
    assert [response.value for response in responses] == [
        reference_model.generate_line(prompt.text, 3) for prompt in prompts
    ]


def test_generation_computes_shots_once(build_tiny_model):
    engine, runner = load_uncached(build_tiny_model("llama", "AutoModelForCausalLM"), "language model")
    prompts, token_counts, config = PROMPTS[:4], [], GenerationConfig(5, ())
    engine.generate_texts(prompts[:1], config)
    runner.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: token_counts.append(inputs[0].numel())
    )
    engine.generate_texts(prompts, config)
    sequences = [tuple(runner.tokenizer(prompt.text).input_ids) for prompt in prompts]
    prefix_count = len({tokens[: end + 1] for tokens in sequences for end in range(len(tokens))})
    assert token_counts == [prefix_count, *[len(prompts)] * 4]
