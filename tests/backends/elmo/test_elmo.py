import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import evalharness
from evalharness.backends.elmo.model import Elmo
from tests import tiny_elmo
from tests.helpers import assert_same_predictions, run_quietly
from tests.inference.test_engine import count_package_frames
from tests.mock_http_server import serve_http

TEXTS = ["The river hides the bridge.", "So it is", "A much longer one, which goes on and on and on."]


@pytest.fixture(scope="module")
def elmo_directory(tmp_path_factory):
    return tiny_elmo.save_elmo(tmp_path_factory.mktemp("elmo"))


def read_top_layer(reference_directory, stream_index, sentence_index):
    with h5py.File(reference_directory / f"elmo/lm_embeddings_{stream_index}.hdf5") as file:
        return np.hstack(file[str(sentence_index)][()])


@pytest.mark.real
def test_word_vectors_match_reference(reference_directory):
    words = (reference_directory / "elmo/vocab_test.txt").read_text("utf-8").split()
    tokens = evalharness.load(f"{reference_directory}/elmo,layer=0,pretokenized=true").encode_tokens(words)
    with h5py.File(reference_directory / "elmo/elmo_token_embeddings.hdf5") as file:
        np.testing.assert_allclose(
            [output.vectors[0] for output in tokens], np.tile(file["embedding"], 2), atol=1e-5, rtol=0
        )
    assert len(words) == 458


@pytest.mark.real
def test_sentence_vectors_match_reference(reference_directory):
    adapter = evalharness.load(f"{reference_directory}/elmo,layer=2,state=zero,pretokenized=true")
    streams = json.loads((reference_directory / "elmo/sentences.json").read_bytes())
    for stream_index, tokens in enumerate(adapter.encode_tokens([sentences[0] for sentences in streams])):
        np.testing.assert_allclose(
            tokens.vectors, read_top_layer(reference_directory, stream_index, 0), atol=1e-5, rtol=0
        )
    model = adapter.engine.backend.model
    for stream_index, sentences in enumerate(streams):
        state = {}  # the reference passes the final state to the next sentence
        for sentence_index, sentence in enumerate(sentences):
            [layers], state = model.forward([model.embed_words(["<S>", *sentence.split(), "</S>"])], state)
            expected = read_top_layer(reference_directory, stream_index, sentence_index)
            np.testing.assert_allclose(layers[2, 1:-1], expected, atol=1e-5, rtol=0)
    assert sum(map(len, streams)) == 30


@pytest.mark.parametrize("settings", ["", ",state=zero,layer=1"])
def test_embedding_is_batch_invariant(elmo_directory, settings):
    evalharness.check_adapter(f"{elmo_directory}{settings}")
    unbatched, batched = (
        evalharness.load(f"{elmo_directory}{settings}", batch_size=batch_size) for batch_size in (1, 2)
    )
    np.testing.assert_allclose(unbatched.encode(TEXTS), batched.encode(TEXTS), atol=1e-5)


def test_default_is_layer_mean_with_warm_state(elmo_directory):
    default_vectors = evalharness.load(elmo_directory).encode(TEXTS)
    layers = [evalharness.load(f"{elmo_directory},layer={layer}").encode(TEXTS) for layer in range(3)]
    np.testing.assert_allclose(default_vectors, np.mean(layers, axis=0), atol=1e-5)
    assert np.abs(default_vectors - evalharness.load(f"{elmo_directory},state=zero").encode(TEXTS)).max() > 0.01
    with pytest.raises(evalharness.InputError, match="layers 0"):
        evalharness.load(f"{elmo_directory},layer=3")


def test_words_use_moses_tokenization_and_are_truncated_to_48_bytes(elmo_directory):
    adapter = evalharness.load(f"{elmo_directory},layer=0")
    text = "Don't pay Ms. Lee's well-known U.S. firm $1,000.50 -- ever."
    words = [text[start:end] for start, end in adapter.encode_tokens([text])[0].offsets]
    assert " ".join(words) == "Don 't pay Ms. Lee 's well-known U.S. firm $ 1,000.50 -- ever ."
    vector, same_prefix_vector, other_vector = adapter.encode(["é" * 23 + end for end in ("abc", "abxyz", "aq")])
    assert np.allclose(vector, same_prefix_vector, atol=1e-6) and not np.allclose(vector, other_vector, atol=1e-6)


def test_character_cnn_embeds_each_distinct_word_once(elmo_directory, monkeypatch):
    adapter, embedded_words = evalharness.load(f"{elmo_directory},state=zero", batch_size=1), []
    model = adapter.engine.backend.model
    embed_words = model.embed_words
    monkeypatch.setattr(model, "embed_words", lambda words: embedded_words.extend(words) or embed_words(words))
    adapter.encode(["a b a", "b c", "c a"])
    assert sorted(embedded_words) == ["</S>", "<S>", "a", "b", "c"]


@pytest.mark.parametrize("method_name", ["embed_texts", "embed_tokens"])
def test_call_depth_is_at_most_five(elmo_directory, monkeypatch, method_name):
    forward, depths = Elmo.forward, []

    def record_depth(*arguments):
        depths.append(count_package_frames() + 1)  # including `forward` itself
        return forward(*arguments)

    monkeypatch.setattr(Elmo, "forward", record_depth)
    getattr(evalharness.load(elmo_directory).engine, method_name)(TEXTS)
    assert 0 < max(depths) <= 5


class UnbatchedElmo:
    """Runs the model, which the reference tests check, on one sentence at a time."""

    def __init__(self, directory):
        self.model = evalharness.load(directory).engine.backend.model

    def encode_tokens(self, texts):
        for text in texts:
            words = list(re.finditer(r"\w+|\S", text))
            inputs = self.model.embed_words(["<S>", *(word[0] for word in words), "</S>"])
            [layers], _ = self.model.forward([inputs], self.model.warm_state)
            yield layers[:, 1:-1].mean(dim=0), [word.span() for word in words]

    def encode(self, texts):
        return np.array([vectors.mean(dim=0).numpy() for vectors, _ in self.encode_tokens(texts)])


@pytest.mark.slow
def test_scores_match_unbatched_inference(elmo_directory, dataset_directory, pin_probe_penalty):
    tasks = ["glue/stsb", "superglue/wsc", "squad/v2", "xnli/zh", "mmlu/astronomy"]
    results, expected = (
        run_quietly(model, tasks, data_dir=dataset_directory)
        for model in (elmo_directory, UnbatchedElmo(elmo_directory))
    )
    assert_same_predictions(results, expected, tolerance=0.02)


def test_corrupt_weights_error_includes_the_path():
    weights_path = tiny_elmo.save_elmo(Path("corrupt")) / "tiny_weights.hdf5"
    weights_path.write_bytes(weights_path.read_bytes()[:5000])
    with pytest.raises(evalharness.InputError, match=r"cannot load .*tiny_weights"):
        evalharness.load("corrupt").encode(TEXTS)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_interrupted_download_is_resumed_and_never_loaded_partially(elmo_directory, is_replaced):
    start_offsets, server_state = [], {"max_bytes": 1000, "etag": '"first"'}

    def handle_request(request):
        content = (elmo_directory / request.path[1:]).read_bytes()
        is_resumed = request.headers.get("If-Range") == server_state["etag"]
        start_offsets.append(start := int(request.headers["Range"][6:-1]) if is_resumed else 0)
        headers = {"ETag": server_state["etag"], "Content-Length": len(content) - start}
        return 206 if is_resumed else 200, headers, content[start:][: server_state["max_bytes"]]

    with serve_http(handle_request) as base_url:
        Path("model.yaml").write_text(f"adapter: elmo\nsource: {base_url}/tiny_")
        with pytest.raises(evalharness.InputError, match="cannot download"):
            evalharness.load("model.yaml")
        assert not list(Path("cache").rglob("*.hdf5"))
        server_state.update(max_bytes=10**9, etag='"second"' if is_replaced else '"first"')
        evalharness.load("model.yaml")
    assert start_offsets == [0, 0, 1000, 2000, 3000, 0 if is_replaced else 4000]
    assert np.array_equal(evalharness.load("model.yaml").encode(TEXTS), evalharness.load(elmo_directory).encode(TEXTS))


def test_truncated_cached_download_is_downloaded_again(elmo_directory):
    with serve_http(lambda request: (200, {}, (elmo_directory / request.path[1:]).read_bytes())) as base_url:
        Path("model.yaml").write_text(f"adapter: elmo\nsource: {base_url}/tiny_")
        expected = evalharness.load("model.yaml").encode(TEXTS)
        [weights_path] = Path("cache").rglob("*.hdf5")
        weights_path.write_bytes(weights_path.read_bytes()[:-100])
        assert np.array_equal(evalharness.load("model.yaml").encode(TEXTS), expected)


@pytest.mark.parametrize(("section", "key"), [("char_cnn", "n_highway"), ("lstm", "n_layers")])
def test_options_that_mismatch_the_weights_are_rejected(elmo_directory, section, key):
    [path] = Path(shutil.copytree(elmo_directory, "other")).glob("*options.json")
    options = json.loads(path.read_text())
    options[section][key] -= 1
    path.write_text(json.dumps(options))
    with pytest.raises(evalharness.InputError, match="but the options file has"):
        evalharness.load("./other").encode(TEXTS)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_applied_and_recorded(elmo_directory, device, dtype):
    float32_adapter = evalharness.load(elmo_directory, device="cpu")
    adapter = evalharness.load(elmo_directory, device=device, dtype=dtype)
    assert adapter.settings == float32_adapter.settings | {"dtype": dtype} and "dtype" not in float32_adapter.settings
    vectors, expected = adapter.encode(TEXTS), float32_adapter.encode(TEXTS)
    assert 1e-6 < np.abs(vectors - expected).max() < 0.05 * np.abs(expected).max()
    np.testing.assert_allclose(evalharness.load(elmo_directory, device=device).encode(TEXTS), expected, atol=1e-3)


def test_baseline_keeps_half_precision(elmo_directory):
    work = {"models": [str(elmo_directory)], "tasks": ["starter/wordsim353"], "limit": 20}
    [expected] = evalharness.update_baseline("baseline.json", work, dtype="bfloat16")
    [result] = evalharness.check("baseline.json")
    assert (result.reason, result.score) == ("", expected.score)
