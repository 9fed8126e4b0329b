import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import evalharness
from tests import tiny_models
from tests.backends.transformers.reference import TEXTS, assert_close, compute_reference_means, compute_reference_states
from tests.helpers import run_quietly, score_task
from tests.tiny_hub import WORDS

parametrize_families = pytest.mark.parametrize("family", tiny_models.FAMILIES)


@parametrize_families
@pytest.mark.parametrize("batch_size", [None, 2])
def test_batched_vectors_match_reference(build_tiny_model, family, batch_size):
    vectors = evalharness.load(build_tiny_model(family), batch_size=batch_size).encode(TEXTS)
    assert vectors.dtype == np.float32
    assert_close(vectors, compute_reference_means(build_tiny_model(family), TEXTS))


@pytest.mark.real
@pytest.mark.parametrize("preset", ["bert-base", "roberta-base", "xlm-roberta-base", "gpt1", "gpt2", "t5-small"])
def test_pretrained_vectors_match_reference(preset):
    adapter = evalharness.load(preset)
    assert_close(adapter.encode(TEXTS), compute_reference_means(adapter.source, TEXTS))
    evalharness.check_adapter(adapter)


@pytest.mark.slow
@parametrize_families
def test_family_passes_conformance_check(build_tiny_model, family):
    evalharness.check_adapter(build_tiny_model(family))


@parametrize_families
@pytest.mark.parametrize("layer", [0, 1, -2])
def test_layer_setting_selects_hidden_states(build_tiny_model, family, layer):
    expected = compute_reference_means(build_tiny_model(family), TEXTS, layer)
    assert_close(evalharness.load(f"{build_tiny_model(family)},layer={layer}").encode(TEXTS), expected)


@pytest.mark.parametrize(
    ("family", "pooling", "pool_states"),
    [
        ("bert", "cls", lambda states: states[0]),
        ("roberta", "cls", lambda states: states[0]),
        ("xlnet", "cls", lambda states: states[-1]),
        ("gpt2", "last", lambda states: states[-1]),
        ("t5", "first", lambda states: states[0]),
        ("electra", "max", lambda states: states.max(axis=0)),
    ],
)
def test_pooling_setting_matches_reference(build_tiny_model, family, pooling, pool_states):
    expected = [pool_states(states) for states in compute_reference_states(build_tiny_model(family), TEXTS)]
    assert_close(evalharness.load(f"{build_tiny_model(family)},pooling={pooling}").encode(TEXTS), expected)


def test_cls_pooling_requires_cls_token(build_tiny_model):
    with pytest.raises(evalharness.InputError, match="no CLS token"):
        evalharness.load(f"{build_tiny_model('gpt2')},pooling=cls").encode(TEXTS)


@parametrize_families
def test_token_vectors_exclude_special_tokens(build_tiny_model, family):
    directory = build_tiny_model(family)
    [tokens] = evalharness.load(directory).encode_tokens(TEXTS[:1])
    [states] = compute_reference_states(directory, TEXTS[:1])
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    special_mask = tokenizer(TEXTS[0], return_special_tokens_mask=True)["special_tokens_mask"]
    assert_close(tokens.vectors, states[np.array(special_mask) == 0])
    for token, (start, end) in zip(tokenizer.tokenize(TEXTS[0]), tokens.offsets, strict=True):
        assert token.strip("#▁Ġ").lower() in ("", TEXTS[0][start:end].lower())


@pytest.fixture(scope="module")
def xlnet_adapter(build_tiny_model):
    return evalharness.load(build_tiny_model("xlnet"))


@pytest.mark.slow
@given(st.lists(st.text("the river.猫 \n", max_size=30), min_size=1, max_size=8))
def test_embedding_is_batch_invariant(xlnet_adapter, texts):
    assert_close(xlnet_adapter.encode(texts), np.vstack([xlnet_adapter.encode([text]) for text in texts]))


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_overlong_text_is_truncated_with_warning(build_tiny_model, family, caplog):
    # RoBERTa's positions start after its padding index.
    padding_index = transformers.AutoConfig.from_pretrained(build_tiny_model("roberta")).pad_token_id
    text, max_length = "the river " * 400, {"bert": 128, "roberta": 129 - padding_index, "gpt2": 256}[family]
    [states] = compute_reference_states(build_tiny_model(family), [text], truncation=True, max_length=max_length)
    assert_close(evalharness.load(build_tiny_model(family)).encode([text, "short"])[0], states.mean(axis=0))
    assert "truncated 1 text" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "xlnet", "gpt2"])
@given(word_count=st.integers(0, 60), max_length=st.integers(4, 20))
@settings(max_examples=10)
def test_sliding_windows_cover_every_token(build_tiny_model, family, word_count, max_length):
    text = " ".join(WORDS[index % len(WORDS)] for index in range(word_count))
    model = f"{build_tiny_model(family)},layer=0"
    [expected] = evalharness.load(model).encode_tokens([text])
    [windowed_tokens] = evalharness.load(f"{model},max_length={max_length}").encode_tokens([text])
    assert windowed_tokens.offsets.tolist() == expected.offsets.tolist() and len(windowed_tokens.vectors) == len(
        expected.offsets
    )
    if family == "xlnet":  # its embeddings have no position component
        assert_close(windowed_tokens.vectors, expected.vectors)


def test_truncation_count_includes_cached_vectors(build_tiny_model, dataset_directory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(build_tiny_model("bert"))
    from datasets import load_dataset

    pairs = load_dataset(str(dataset_directory / "nyu-mll/glue"), "rte", split="validation", cache_dir="datasets")
    lengths = [len(token_ids) for token_ids in tokenizer(list({*pairs["sentence1"], *pairs["sentence2"]}))["input_ids"]]
    max_length = min(lengths)  # a text of exactly `max_length` tokens is not truncated
    model = f"{build_tiny_model('bert')},max_length={max_length}"
    cold_result, warm_result = (score_task(model, "glue/rte", data_dir=dataset_directory, out=name) for name in "ab")
    assert (
        0 < cold_result.texts.truncated == warm_result.texts.truncated == sum(length > max_length for length in lengths)
    )
    assert warm_result.cost.texts_encoded == 0 and warm_result.metrics == cold_result.metrics


def copy_with_edited_weights(source_directory, edit_weights):
    directory = Path(shutil.copytree(source_directory, "edited"))
    weights = load_file(directory / "model.safetensors")
    edit_weights(weights)
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    return directory


def test_missing_weights_are_rejected(build_tiny_model):
    directory = copy_with_edited_weights(
        build_tiny_model("bert"), lambda weights: weights.pop("encoder.layer.1.output.dense.weight")
    )
    with pytest.raises(evalharness.InputError, match=r"is missing 1 .*layer\.1\.output"):
        evalharness.load(directory).encode(TEXTS)


def test_missing_tokenizer_is_rejected(build_tiny_model):
    directory = shutil.copytree(build_tiny_model("bert"), "no_tokenizer", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(evalharness.InputError, match="no tokenizer files"):
        evalharness.load(directory).encode(TEXTS)


def test_float16_overflow_fails_task(build_tiny_model, dataset_directory):
    directory = copy_with_edited_weights(
        build_tiny_model("t5"), lambda weights: weights["encoder.final_layer_norm.weight"].mul_(6e4)
    )
    [result] = run_quietly([directory], "glue/sst2", data_dir=dataset_directory, dtype="float16")
    assert (result.status, result.score) == ("failed", None) and "float16" in result.reason
    assert score_task(directory, "glue/sst2", data_dir=dataset_directory).score is not None


def test_half_precision_weights_run_in_float32(build_tiny_model):
    shutil.copytree(build_tiny_model("bert"), "half")
    transformers.AutoModel.from_pretrained(build_tiny_model("bert")).to(torch.bfloat16).save_pretrained("half")
    assert_close(evalharness.load("half", device="cpu").encode(TEXTS), compute_reference_means("half", TEXTS))


def test_custom_code_requires_trust_remote_code(build_tiny_model, monkeypatch, tmp_path):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    directory = Path(shutil.copytree(build_tiny_model("bert"), "custom_code"))
    (directory / "custom.py").write_text(
        f"from transformers import BertConfig, BertModel\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class CustomConfig(BertConfig):\n    model_type = 'custom'\n"
        "class CustomModel(BertModel):\n    config_class = CustomConfig\n"
    )
    config = json.loads((directory / "config.json").read_text())
    config |= {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.CustomConfig", "AutoModel": "custom.CustomModel"},
    }
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(evalharness.InputError, match="trust_remote_code=true"):
        evalharness.load(directory).encode(TEXTS)
    assert not Path("ran").exists()
    vectors = evalharness.load(f"{directory},trust_remote_code=true").encode(TEXTS)
    assert_close(vectors, evalharness.load(build_tiny_model("bert")).encode(TEXTS))


def test_pickled_weights_cannot_run_code(build_tiny_model):
    class Payload:
        def __reduce__(self):
            return open, ("ran", "w")

    directory = Path(
        shutil.copytree(build_tiny_model("bert"), "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    )
    (directory / "pytorch_model.bin").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(evalharness.InputError, match="cannot load"):
        evalharness.load(directory).encode(TEXTS)
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["mean", "cls", "max", "lasttoken", "weightedmean", "dense", "prompt", "short"])
def test_repository_vectors_match_sentence_transformers(build_tiny_model, variant):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    modules = [Transformer(str(build_tiny_model("bert")), max_seq_length=6 if variant == "short" else 100)]
    modules.append(Pooling(32, "mean" if variant in ("dense", "prompt", "short") else variant))
    modules += {"dense": [Dense(32, 8), Normalize()], "cls": [Normalize()]}.get(variant, [])
    prompts = {"prompts": {"query": "the film: "}, "default_prompt_name": "query"} if variant == "prompt" else {}
    SentenceTransformer(modules=modules, device="cpu", **prompts).save("repository", create_model_card=False)
    assert_close(evalharness.load("repository").encode(TEXTS), SentenceTransformer("repository").encode(TEXTS))
    evalharness.check_adapter("repository")


@pytest.mark.real
def test_minilm_matches_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    adapter, texts = evalharness.load("minilm"), [*TEXTS, "a long text " * 200, ""]
    assert_close(adapter.encode(texts), SentenceTransformer(adapter.source).encode(texts))
