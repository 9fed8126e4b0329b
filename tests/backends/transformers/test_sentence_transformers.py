"""For any sentence-transformers repository, vectors and similarities equal the library's."""

import json
import random
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Router,
    StaticEmbedding,
    Transformer,
)

import evalharness
from evalharness.backends.registry import load_presets
from tests.backends.transformers.reference import TEXTS, assert_close, compute_reference_means, compute_reference_states
from tests.helpers import read_prediction_table, run_quietly, score_task, write_task
from tests.kinds.test_retrieval import write_collection

pytestmark = pytest.mark.slow
DOCUMENTS, QUERIES = [*dict.fromkeys(map(str.strip, TEXTS)), ""], ["Which river hides the bridge in winter?", "a film"]
PROMPTS = {"query": "the letter: ", "document": "a garden near ", "other": "It is "}
MODEL_FILE, TRANSFORMER_FILE = "config_sentence_transformers.json", "sentence_bert_config.json"
POOLING_FILE = "1_Pooling/config.json"
CLASSIFIER = "AutoModelForSequenceClassification"


def save_repository(modules, edits=None):
    """Save `modules` in ./repository, and merge `edits` into its JSON files."""
    SentenceTransformer(modules=modules, device="cpu").save("repository", create_model_card=False)
    for name, entries in (edits or {}).items():
        path = Path("repository", name)
        path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def write_sample_collection():
    documents = {f"d{index}": text for index, text in enumerate(DOCUMENTS)}
    queries = {f"q{index}": text for index, text in enumerate(QUERIES)}
    return write_collection(documents, queries, {query: {"d0": 1} for query in queries})


def read_retrieval_scores(result):
    """Return a (queries, documents) matrix."""
    rows = list(read_prediction_table(result).itertuples())
    assert all((np.diff(row.scores) <= 0).all() for row in rows)
    return np.array([row.scores[np.argsort(row.prediction)] for row in rows])


def assert_matches_library(model="repository", library=None):
    """Compare `model` with `library`, which encodes one text at a time so that padding has no effect."""
    library, adapter = library or SentenceTransformer("repository", device="cpu"), evalharness.load(model)
    vectors = library.encode(DOCUMENTS, batch_size=1)
    assert_close(adapter.encode(DOCUMENTS), vectors)

    expected = library.similarity(
        library.encode_query(QUERIES, batch_size=1), library.encode_document(DOCUMENTS, batch_size=1)
    )
    np.testing.assert_allclose(
        read_retrieval_scores(score_task(adapter, write_sample_collection())), expected, atol=1e-3, rtol=1e-4
    )

    expected = library.similarity(vectors[:2], vectors[2:4]).numpy()
    rows = {"text": DOCUMENTS[:2], "a": DOCUMENTS[2:4], "b": DOCUMENTS[3:1:-1], "label": [0, 1]}
    task_fields = {"labels": [], "protocols": "similarity"}
    pair_task = write_task(
        {"validation": rows}, "pairs", kind="graded", texts=["text", "a"], metrics="pearson", **task_fields
    )
    np.testing.assert_allclose(
        read_prediction_table(score_task(adapter, pair_task)).prediction, expected.diagonal(), atol=1e-3, rtol=1e-4
    )
    choice_task = write_task({"validation": rows}, "choices", kind="choice", choices=["a", "b"], **task_fields)
    actual = np.stack(read_prediction_table(score_task(adapter, choice_task)).scores)
    np.testing.assert_allclose(actual, [expected[0], expected[1, ::-1]], atol=1e-3, rtol=1e-4)
    return adapter


@pytest.mark.parametrize("seed", range(12))
def test_random_declarations_match_library(build_tiny_model, seed):
    rng = random.Random(seed)
    transformer = Transformer(
        str(build_tiny_model(rng.choice(["bert", "roberta"]))), max_seq_length=rng.choice([24, 100])
    )
    mode = ["mean", "cls", "max", "lasttoken", "weightedmean", "mean"][seed % 6]
    modules = [transformer, Pooling(32, mode, include_prompt=seed % 5 == 4), *[Normalize()] * (rng.random() < 0.25)]
    prompts = {name: text for name, text in PROMPTS.items() if rng.random() < 0.8}
    declaration = {
        "prompts": prompts,
        "default_prompt_name": rng.choice(list(prompts)) if seed >= 7 else None,
        "similarity_fn_name": ["dot", "euclidean", "manhattan", "cosine"][seed % 4],
    }
    save_repository(modules, {MODEL_FILE: declaration})
    uses_library = assert_matches_library().settings["pooling"] == "as declared"
    assert uses_library == (seed >= 7 or mode == "weightedmean")


@pytest.mark.parametrize(
    ("family", "edits", "uses_library"),
    [
        ("bert", {MODEL_FILE: {"prompts": {"passage": "a garden "}}}, False),
        ("roberta", {TRANSFORMER_FILE: {"max_seq_length": 130}}, False),  # RoBERTa has fewer usable positions
        ("bert", {MODEL_FILE: {"truncate_dim": 8}}, True),
        ("bert", {MODEL_FILE: {"future_key": 1}}, True),
        ("bert", {TRANSFORMER_FILE: {"query_length": 4, "document_length": 7}}, True),
        ("roberta", {TRANSFORMER_FILE: {"do_lower_case": True}}, True),
        (
            "bert",
            {"2_Normalize/config.json": {"module_input_name": "token_embeddings", "module_output_name": None}},
            True,
        ),
        (
            "bert",
            {POOLING_FILE: {"pooling_mode": ["mean", "max"]}, "tokenizer_config.json": {"padding_side": "left"}},
            True,
        ),
        ("longformer", {}, True),
        ("t5", {MODEL_FILE: {"prompts": PROMPTS}}, False),
    ],
)
def test_unsupported_config_key_selects_library_pipeline(build_tiny_model, family, edits, uses_library):
    save_repository([Transformer(str(build_tiny_model(family))), Pooling(32), Normalize()], edits)
    pooling = assert_matches_library().settings["pooling"]
    assert (pooling == "as declared") == uses_library


def test_router_selects_modules_by_role(build_tiny_model):
    query_modules = [
        StaticEmbedding(transformers.AutoTokenizer.from_pretrained(build_tiny_model("bert")), embedding_dim=8)
    ]
    document_modules = [Transformer(str(build_tiny_model("bert")), max_seq_length=100), Pooling(32), Dense(32, 8)]
    save_repository([Router.for_query_document(query_modules, document_modules)])
    assert_matches_library()


def test_library_pipeline_counts_truncations_by_role(build_tiny_model):
    save_repository([Transformer(str(build_tiny_model("bert")), query_length=6), Pooling(32)])
    assert score_task("repository", write_sample_collection()).texts.truncated == 1


@pytest.mark.parametrize("has_dense_layer", [False, True])
def test_repository_with_lora_adapter_matches_library(build_tiny_model, has_dense_layer):
    library = SentenceTransformer(
        modules=[Transformer(str(build_tiny_model("bert"))), Pooling(32, "cls"), *[Dense(32, 8)] * has_dense_layer],
        device="cpu",
    )
    library.add_adapter(peft.LoraConfig(init_lora_weights=False))
    library.save("repository", create_model_card=False)
    assert_matches_library(library=library)


def test_e5_uses_query_prefix_outside_retrieval(build_tiny_model):
    save_repository([Transformer(str(build_tiny_model("bert"))), Pooling(32), Normalize()])
    library = SentenceTransformer(
        "repository", prompts={"query": "query: ", "document": "passage: "}, default_prompt_name="query"
    )
    hub_name = load_presets()["e5-small"].source
    Path(hub_name).parent.mkdir()
    Path("repository").rename(hub_name)  # a directory takes precedence over the Hub
    assert_matches_library("e5-small", library)


@pytest.mark.real
@pytest.mark.parametrize("name", ["e5-small", "intfloat/e5-small-v2"])
def test_e5_prefix_applies_to_preset_and_hub_id(name):
    expected = SentenceTransformer("intfloat/e5-small-v2").encode([f"query: {text}" for text in TEXTS])
    assert_close(evalharness.load(name).encode(TEXTS), expected)


@pytest.mark.real
def test_minilm_uses_fast_path():
    expected = {"pooling": "mean", "layer": -1, "max_length": 256, "normalize": True, "dtype": "float32"}
    assert evalharness.load("minilm").settings == expected


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_token_vectors_are_conditioned_on_prefix_and_exclude_it(build_tiny_model, family):
    [tokens] = evalharness.load(f"{build_tiny_model(family)},text_prefix=the film:").encode_tokens([" the river"])
    [states] = compute_reference_states(build_tiny_model(family), ["the film:  the river"])
    assert [" the river"[start:end] for start, end in tokens.offsets[-2:]] == ["the", "river"]
    assert len(tokens.vectors) == 2
    assert_close(tokens.vectors, states[-3:-1] if family == "bert" else states[-2:])


def test_prefix_applies_to_every_chunk(build_tiny_model):
    directory = build_tiny_model("bert")
    vectors = evalharness.load(f"{directory},text_prefix=film,chunks=true,max_length=7").encode(["river " * 8])
    assert_close(vectors, compute_reference_means(directory, ["film" + " river" * 4]))


@pytest.mark.parametrize("layout", ["one label", "two labels", "library"])
def test_cross_encoder_retrieval_requires_pooling_setting(build_tiny_model, layout):
    directory = build_tiny_model("bert", CLASSIFIER, num_labels=2 if layout == "two labels" else 1)
    task = write_sample_collection()
    if layout == "library":
        CrossEncoder(str(directory), device="cpu").save("reranker")
        directory = "reranker"
    [result] = run_quietly(f"{directory},name=same", task)
    assert result.status == "not_applicable" and "cross-encoder" in result.reason and "pooling=" in result.reason
    queries, documents = (compute_reference_means(directory, texts) for texts in (QUERIES, DOCUMENTS))
    cosines = queries @ documents.T / np.outer(*(np.linalg.norm(vectors, axis=1) for vectors in (queries, documents)))
    assert_close(read_retrieval_scores(score_task(f"{directory},name=same,pooling=mean", task)), cosines)


def test_cross_encoder_rejects_similarity_protocol(build_tiny_model, dataset_directory):
    directory = build_tiny_model("bert", CLASSIFIER, num_labels=1)
    [result] = run_quietly(directory, "glue/stsb", data_dir=dataset_directory, protocol="similarity")
    assert result.status == "not_applicable" and "--protocol head" in result.reason


@pytest.mark.parametrize("declaration", [{"model_type": "SparseEncoder"}, {"similarity_fn_name": "MaxSim"}])
def test_sparse_and_late_interaction_models_are_not_applicable(build_tiny_model, declaration):
    save_repository([Transformer(str(build_tiny_model("bert"))), Pooling(32)], {MODEL_FILE: declaration})
    [result] = run_quietly("repository", write_sample_collection())
    assert result.status == "not_applicable" and next(iter(declaration.values())) in result.reason


def test_library_pipeline_retries_after_out_of_memory(build_tiny_model, monkeypatch):
    save_repository([Transformer(str(build_tiny_model("bert"))), Pooling(32, "weightedmean")])
    expected, forward = evalharness.load("repository").encode(DOCUMENTS), transformers.BertModel.forward

    def raise_oom(self, input_ids, **inputs):
        if len(input_ids) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(self, input_ids, **inputs)

    monkeypatch.setattr(transformers.BertModel, "forward", raise_oom)
    adapter = evalharness.load("repository")
    assert_close(adapter.encode(DOCUMENTS), expected)
    assert adapter.engine.backend.batch_size == 2


@pytest.mark.parametrize("has_router", [False, True])
def test_half_precision_pipeline_pools_in_float32(build_tiny_model, device, has_router):
    modules = [Transformer(str(build_tiny_model("bert"))), Pooling(32), Dense(32, 8)]
    save_repository([Router.for_query_document(modules, modules)] if has_router else modules)
    states = compute_reference_states(build_tiny_model("bert"), DOCUMENTS[:1], dtype="bfloat16")[0]
    weights, bias = (tensor.detach().bfloat16().float().numpy() for tensor in modules[2].parameters())
    vectors = evalharness.load("repository", device=device, dtype="bfloat16").encode(DOCUMENTS[:1])
    np.testing.assert_allclose(
        vectors[0], np.tanh(weights @ states.mean(axis=0) + bias), atol=1e-5 if device == "cpu" else 0.05
    )


@pytest.mark.parametrize(("batch_size", "expected_sizes"), [(None, [300]), (200, [200, 100])])
def test_pipeline_uses_large_batches_on_an_accelerator(build_tiny_model, monkeypatch, batch_size, expected_sizes):
    save_repository([Transformer(str(build_tiny_model("bert"))), Pooling(32), Dense(32, 8)])
    texts, batch_sizes, pool_tokens = [f"a film {index}" for index in range(300)], [], Pooling.forward
    expected = SentenceTransformer("repository", device="cpu").encode(texts)

    def record_batch_size(self, features):
        batch_sizes.append(len(features["token_embeddings"]))
        return pool_tokens(self, features)

    monkeypatch.setattr("evalharness.backends.devices.is_accelerator", lambda device: True)
    monkeypatch.setattr(Pooling, "forward", record_batch_size)
    assert_close(evalharness.load("repository", batch_size=batch_size).encode(texts), expected)
    assert batch_sizes == expected_sizes
