"""Prompting, compared with one forward pass per continuation."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import evalharness
from evalharness.backends.capabilities import Prompt
from tests import tiny_hub, tiny_models
from tests.backends.transformers.reference import (
    PROMPTS,
    QUESTIONS,
    SHOTS,
    ReferenceLanguageModel,
    assert_reference_generation,
    assert_reference_likelihoods,
    render_prompt,
)
from tests.helpers import assert_same_predictions, read_prediction_table, run_quietly, score_task, write_task

SEQ2SEQ_FAMILIES = ["t5", "bart"]
LETTERS = [" A", " B", " C", " D"]


@pytest.fixture(scope="module")
def build_language_model(build_tiny_model):
    def build_model(family, **config):
        is_seq2seq = family in [*SEQ2SEQ_FAMILIES, "switch_transformers"]
        return build_tiny_model(family, "AutoModelForSeq2SeqLM" if is_seq2seq else "AutoModelForCausalLM", **config)

    return build_model


@pytest.mark.slow
@pytest.mark.parametrize("family", [*tiny_models.CAUSAL, *SEQ2SEQ_FAMILIES])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_prefix_caching_matches_reference(build_language_model, family, batch_size):
    assert_reference_likelihoods(build_language_model(family), PROMPTS, batch_size=batch_size)


def test_prefix_caching_matches_reference_across_longrope_threshold(build_language_model):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 32}
    rope |= {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    assert_reference_likelihoods(build_language_model("llama", rope_parameters=rope), PROMPTS)


@pytest.mark.real
@pytest.mark.parametrize(
    "source", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "distilbert/distilgpt2"]
)
def test_pretrained_likelihoods_and_generation_match_reference(source):
    assert_reference_likelihoods(source, PROMPTS[1:7:2])
    assert_reference_generation(source, PROMPTS[:2])


PHRASES = st.lists(st.sampled_from([" the", " river", " a"]), min_size=1, max_size=5).map("".join)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.lists(st.tuples(PHRASES, st.lists(PHRASES, min_size=1, max_size=3)), min_size=1, max_size=6), st.integers(1, 4)
)
def test_random_prefix_trees_match_reference(build_language_model, rows, batch_size):
    prompts = [Prompt("", (), *row) for row in rows]
    assert_reference_likelihoods(build_language_model("gpt2"), prompts, batch_size=batch_size)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "bloom", "mamba", *SEQ2SEQ_FAMILIES])
def test_generation_matches_greedy_decoding(build_language_model, family):
    assert_reference_generation(build_language_model(family), PROMPTS[2:7])


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "bloom", "t5"])
def test_shared_prefixes_run_once_and_unused_logits_are_skipped(build_language_model, family):
    adapter, input_counts, logit_counts = evalharness.load(build_language_model(family)), [], []
    runner = adapter.engine.backend.load_runner("language model")
    model, tokenizer = runner.model, runner.tokenizer
    prompts = [prompt._replace(continuations=[" A", " B", " C"]) for prompt in PROMPTS[:5]]
    adapter.engine.score_continuations(PROMPTS[-1:])
    embeddings = (model.get_encoder() if family == "t5" else model).get_input_embeddings()

    def count_tokens(module, inputs, output):
        if isinstance(module, torch.nn.Embedding) and module.weight is embeddings.weight:
            input_counts.append(inputs[0].numel())
        elif getattr(module, "weight", None) is model.get_output_embeddings().weight:
            logit_counts.append(output.shape[:-1].numel())

    with torch.nn.modules.module.register_module_forward_hook(count_tokens):
        adapter.engine.score_continuations(prompts)
    sequences = [tuple(tokenizer(render_prompt(prompt)).input_ids) for prompt in prompts]
    prefix_count = len({tokens[: end + 1] for tokens in sequences for end in range(len(tokens))})
    # A packed batch has no padding. A padded batch has at most as much as would pay for another forward pass.
    max_overhead = {"t5": runner.limits.call_tokens + 2 * len(prompts), "bloom": runner.limits.call_tokens}.get(
        family, 0
    )
    assert 0 < sum(input_counts) <= (sum(map(len, sequences)) if family == "t5" else prefix_count) + max_overhead
    assert 0 < sum(logit_counts) <= 2 * len(prompts)


def build_mmlu_prompts(subject, shot_count):
    def format_question(row):
        options = "".join(f"\n{letter}. {choice}" for letter, choice in zip("ABCD", row["choices"], strict=True))
        return f"{row['question'].strip()}{options}\nAnswer:"

    shots = list(tiny_hub.generate_mmlu(subject, 5, 1))[:shot_count]
    prefix = f"The following are multiple choice questions (with answers) about {subject.replace('_', ' ')}.\n\n"
    prefix += "".join(f"{format_question(row)} {'ABCD'[row['answer']]}\n\n" for row in shots)
    return [prefix + format_question(row) for row in tiny_hub.generate_mmlu(subject, 20, 2)]


def test_mmlu_defaults_to_standard_five_shot_prompt(build_language_model, dataset_directory):
    directory = build_language_model("gpt2", n_positions=1024)
    result = score_task(directory, "mmlu/global_facts", data_dir=dataset_directory)
    reference, texts = ReferenceLanguageModel(directory), build_mmlu_prompts("global_facts", 5)
    expected = np.array([reference.compute_likelihoods(text, LETTERS) for text in texts])
    assert (result.protocol, result.prompting.shots, result.prompting.shots_dropped) == ("prompt", 5, 0)
    np.testing.assert_allclose(np.stack(read_prediction_table(result).scores), expected, atol=5e-4)
    assert read_prediction_table(result).prediction.tolist() == expected.argmax(axis=1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_overlong_prompt_drops_and_counts_shots(build_language_model, dataset_directory, family):
    directory = build_language_model(family)
    reference = ReferenceLanguageModel(directory)
    prompts_by_shot_count = [build_mmlu_prompts("anatomy", shot_count) for shot_count in range(6)]

    def count_tokens(text):
        if reference.is_seq2seq:
            return len(reference.tokenizer(text).input_ids)
        return len(reference.tokenizer(text + " A").input_ids) - 1

    max_length = sorted(map(count_tokens, prompts_by_shot_count[2]))[10]
    row_variants = list(zip(*prompts_by_shot_count, strict=True))
    shot_counts = [
        max(index for index, text in enumerate(texts) if count_tokens(text) <= max_length) for texts in row_variants
    ]
    result = score_task(f"{directory},max_length={max_length}", "mmlu/anatomy", data_dir=dataset_directory)
    assert (result.prompting.shots_dropped, result.prompting.prompts_shortened) == (100 - sum(shot_counts), 20)
    expected = [
        reference.compute_likelihoods(texts[index], LETTERS)
        for texts, index in zip(row_variants, shot_counts, strict=True)
    ]
    np.testing.assert_allclose(np.stack(read_prediction_table(result).scores), expected, atol=5e-4)
    assert result.texts.truncated == 0 and "shots were dropped" in Path("results/leaderboard.md").read_text("utf-8")


def test_overlong_question_is_left_truncated(build_language_model):
    prompt = Prompt("The film.", SHOTS, " the garden" * 50 + " the river" * 10, [" the"])
    reference, truncated_text = ReferenceLanguageModel(build_language_model("gpt2")), "The film." + " the river" * 10
    max_length = len(reference.tokenizer(truncated_text).input_ids)
    engine = evalharness.load(f"{build_language_model('gpt2')},max_length={max_length}").engine
    [response] = engine.score_continuations([prompt]).values
    assert (response.dropped_shot_count, response.truncated) == (2, True)
    assert response.value == pytest.approx(reference.compute_likelihoods(truncated_text, [" the"]), abs=5e-4)


def test_t5_prompt_limit_ignores_tokenizer_max_length(build_language_model):
    directory = shutil.copytree(build_language_model("t5"), "t5")
    transformers.AutoTokenizer.from_pretrained(directory, model_max_length=512).save_pretrained(directory)
    max_words = 2047 // len(ReferenceLanguageModel(directory).tokenizer.tokenize("the"))
    prompts = [Prompt("", (), "the " * word_count, [" a"]) for word_count in (max_words, max_words + 1)]
    responses = evalharness.load(directory).engine.score_continuations(prompts).values
    assert [response.truncated for response in responses] == [False, True]


def test_chat_template_renders_each_shot_as_turn(build_language_model):
    directory = shutil.copytree(build_language_model("llama"), "chat")
    with pytest.raises(evalharness.InputError, match="no chat template"):
        evalharness.load("chat,chat=true").engine.score_continuations(PROMPTS)
    template = "{% for turn in messages %}<{{ turn.role }}>{{ turn.content }};{% endfor %}<assistant>"
    Path(directory, "chat_template.jinja").write_text(template)
    prompt = Prompt("Hi. ", [("Q1", " A")], "Q2", LETTERS)
    [response] = evalharness.load("chat,chat=true").engine.score_continuations([prompt]).values
    text = "<user>Hi. Q1;<assistant>A;<user>Q2;<assistant>"
    expected = ReferenceLanguageModel(directory).compute_likelihoods(text, "ABCD")
    np.testing.assert_allclose(response.value, expected, atol=5e-4)


class RecordingLanguageModel(evalharness.Backend):
    """An oracle that maps each keyword to one of `words`, and records its prompts."""

    def __init__(self, words):
        self.words, self.prompts = words, []

    def get_revision(self):
        return None

    def score_continuations(self, prompts):
        self.prompts += prompts
        for index, prompt in enumerate(prompts):
            pairs = zip(tiny_hub.KEYWORDS, self.words, strict=False)
            [word] = (word for keyword, word in pairs if keyword in prompt.question)
            yield [index], [[0 if text == word else -50 for text in prompt.continuations]]

    def generate_texts(self, prompts, config):
        self.prompts += prompts
        texts = ["Splendid." if "splendid" in prompt.question else "Unanswerable" for prompt in prompts]
        yield range(len(prompts)), texts


@pytest.mark.slow
@pytest.mark.parametrize(("family", "config"), [("gpt2", {"n_positions": 1024}), ("t5", {})])
def test_suite_scores_match_reference(build_language_model, dataset_directory, family, config):
    tasks, directory = ["glue", "superglue", "squad", "xnli/zh", "mmlu/anatomy"], build_language_model(family, **config)
    results, expected = (
        run_quietly(model, tasks, data_dir=dataset_directory, protocol="prompt", shots=1, limit=6)
        for model in (directory, ReferenceLanguageModel(directory))
    )
    assert len(results) == 24
    assert_same_predictions(results, expected, tolerance=1e-3)


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ("glue/cola glue/mrpc glue/qqp glue/wnli superglue/boolq superglue/multirc", "no yes"),
        ("glue/qnli glue/rte superglue/rte superglue/axb superglue/axg", "yes no"),
        ("glue/mnli xnli/de", "yes maybe no"),
        ("superglue/cb", "yes no maybe"),
        ("glue/sst2", "negative positive"),
        ("glue/stsb", "0 1 2"),
        ("squad", ""),
    ],
)
def test_verbalizers_map_to_correct_classes(dataset_directory, tasks, words):
    model = RecordingLanguageModel([f" {word}" for word in words.split()])
    for result in run_quietly(model, tasks.split(), data_dir=dataset_directory, protocol="prompt"):
        assert result.metrics == pytest.approx(dict.fromkeys(result.metrics, 1)) and result.metrics, result.task


def test_shot_sampling_is_seeded_and_stratified(dataset_directory):
    def sample_shots(seed):
        model = RecordingLanguageModel([" yes", " maybe", " no"])
        run_quietly(model, "xnli/de", data_dir=dataset_directory, protocol="prompt", shots=3, seed=seed)
        return model.prompts[0].shots

    assert sample_shots(0) == sample_shots(0) != sample_shots(1)
    assert {(question.split("It is ")[1][:8], answer) for question, answer in sample_shots(0)} == {
        *zip(tiny_hub.KEYWORDS, [" yes", " maybe", " no"], strict=True)
    }


@pytest.mark.parametrize(
    ("options", "message"), [({"shots": 6}, "too few labelled rows"), ({"split": "dev"}, "the split to score")]
)
def test_unavailable_shots_are_rejected(build_language_model, dataset_directory, options, message):
    with pytest.raises(evalharness.InputError, match=message):
        run_quietly(build_language_model("gpt2"), "mmlu/anatomy", data_dir=dataset_directory, **options)


def test_template_change_invalidates_cached_scores(build_language_model):
    def compute_scores(question):
        rows, prompt = {"text": QUESTIONS, "label": [0, 1, 0, 1, 0]}, {"question": question, "answers": [" a", " the"]}
        task = write_task({"validation": rows}, protocols="prompt", prompt=prompt)
        return np.stack(read_prediction_table(score_task(build_language_model("gpt2"), task)).scores)

    assert not np.allclose(compute_scores("{text}"), compute_scores("{text} near"))


def test_likelihoods_are_cached(build_language_model, dataset_directory):
    model = f"{build_language_model('gpt2')},max_length=150"
    results = [score_task(model, "mmlu/anatomy", data_dir=dataset_directory, out=directory) for directory in "ab"]
    first_result, cached_result = results
    assert cached_result.cost.texts_encoded == 0
    assert cached_result.prompting == first_result.prompting and first_result.prompting.shots_dropped
    np.testing.assert_array_equal(*(np.stack(read_prediction_table(result).scores) for result in results))


@pytest.mark.parametrize("task", ["mmlu/anatomy", "squad/v1"])
def test_float16_overflow_fails_task(build_language_model, dataset_directory, task):
    directory = shutil.copytree(build_language_model("t5"), "t5")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    model.encoder.final_layer_norm.weight.data.fill_(6e4)
    model.save_pretrained(directory)
    [result] = run_quietly(
        directory, task, data_dir=dataset_directory, protocol="prompt", shots=0, limit=2, dtype="float16"
    )
    assert result.score is None and "NaN or infinity" in result.reason


def test_mixture_of_experts_with_idle_experts_matches_reference(build_language_model):
    assert_reference_likelihoods(build_language_model("switch_transformers"), PROMPTS[-2:])


def test_bidirectional_model_is_not_prompted(build_tiny_model, dataset_directory):
    xlnet_directory = build_tiny_model("xlnet", "AutoModelForCausalLM")
    assert score_task(xlnet_directory, "mmlu/anatomy", data_dir=dataset_directory).protocol == "similarity"
    bert_directory = build_tiny_model("bert", "AutoModelForCausalLM")
    [result] = run_quietly(bert_directory, "mmlu/anatomy", data_dir=dataset_directory, shots=0)
    assert result.score is None and "depend on the tokens that follow" in result.reason
