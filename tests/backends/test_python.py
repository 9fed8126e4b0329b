import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

import evalharness
from tests.helpers import encode_hashed_words, run_quietly, score_task

SOURCE = """
from tests.helpers import encode_hashed_words

class Model:
    def __init__(self, dim=4, api_key=None):
        self.dim = dim

    def encode(self, texts):
        print("encoding")
        return encode_hashed_words(texts, self.dim)
"""


@pytest.mark.parametrize("reference", ["user_package.models:Model", "user_package/models.py:Model"])
def test_class_is_loaded_by_import_path_with_settings(reference):
    Path("user_package").mkdir()
    Path("user_package/models.py").write_text(SOURCE)
    np.testing.assert_allclose(
        evalharness.load(f"{reference},dim=7").encode(["a b"]), encode_hashed_words(["a b"], 7), 1e-6
    )


def test_json_output_excludes_model_prints_and_secrets(run_cli):
    Path("verbose_model.py").write_text(SOURCE)
    cli_result = run_cli("run", "-m", "verbose_model:Model,dim=8,api_key=hunter2", "-t", "starter/lee", "--json")
    assert json.loads(cli_result.out)[0]["model"] == "verbose_model:Model,dim=8"
    file_bytes = b"".join(
        str(file).encode() + file.read_bytes() for file in Path("results").rglob("*") if file.is_file()
    )
    assert b"hunter2" not in file_bytes + cli_result.out.encode() + cli_result.err.encode()


@pytest.mark.parametrize("convert_array", [np.ndarray.tolist, torch.tensor, sparse.coo_matrix])
def test_lists_tensors_and_sparse_matrices_are_accepted(convert_array):
    expected = score_task(encode_hashed_words, "starter/lee").score
    assert score_task(lambda texts: convert_array(encode_hashed_words(texts)), "starter/lee").score == pytest.approx(
        expected, abs=1e-6
    )


def test_each_distinct_text_is_encoded_once():
    encoded_texts = []

    def record_texts(texts):
        encoded_texts.extend(texts)
        return encode_hashed_words(texts)

    vectors = evalharness.load(record_texts, batch_size=1).encode(["b", "a", "b", "c", "a"])
    assert sorted(encoded_texts) == ["a", "b", "c"]
    np.testing.assert_allclose(vectors, encode_hashed_words(["b", "a", "b", "c", "a"]), 1e-6)


@pytest.mark.parametrize(("texts", "message"), [("one text", "got one string"), (["a", None], r"texts\[1\]")])
def test_texts_must_be_a_list_of_strings(texts, message):
    with pytest.raises(evalharness.InputError, match=message):
        evalharness.load(encode_hashed_words).encode(texts)


class OffsetShiftingModel:
    encode = staticmethod(encode_hashed_words)

    def __init__(self, shift):
        self.shift = shift

    def encode_tokens(self, texts):
        offsets = [np.arange(len(text))[:, None] + [self.shift, self.shift + 1] for text in texts]
        return [(np.ones((len(text_offsets), 2)), text_offsets.tolist()) for text_offsets in offsets]


def encode_with_padding(texts):
    return encode_hashed_words(texts) / max(1, *map(len, texts))


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        (lambda texts: encode_hashed_words(texts)[:, 0], "shape"),
        (lambda texts: encode_hashed_words(texts[:1]), "shape"),
        (lambda texts: encode_hashed_words(texts, len(texts)), "size"),
        (lambda texts: [[len(text) or np.nan] for text in texts], "NaN"),
        (lambda texts: [[1 / len(text)] for text in texts], "empty text"),
        (lambda texts: np.random.default_rng().random((len(texts), 3)), "every time"),
        (lambda texts: encode_hashed_words(sorted(texts)), "order"),
        (encode_with_padding, "batch"),
        (OffsetShiftingModel(shift=1), "offsets"),
    ],
)
def test_conformance_check_names_the_violated_rule(model, rule):
    with pytest.raises(AssertionError, match=rule):
        evalharness.check_adapter(model)


@pytest.mark.parametrize("model", [encode_hashed_words, OffsetShiftingModel(shift=0)])
def test_conformance_check_accepts_valid_models(model):
    evalharness.check_adapter(model)


@pytest.mark.slow
def test_batch_dependent_model_is_flagged_unstable():
    stable_result, unstable_result = run_quietly([encode_hashed_words, encode_with_padding], "starter/lee")
    assert (stable_result.flags, unstable_result.flags) == ([], ["unstable"])


def test_only_a_model_with_a_fingerprint_is_cached():
    class Model:
        def __init__(self, dim, fingerprint):
            self.dim, self.fingerprint, self.call_count = dim, fingerprint, 0

        def encode(self, texts):
            self.call_count += len(texts) > 1
            return encode_hashed_words(texts, self.dim)

    models = [Model(4, None), Model(64, None), Model(4, "v1"), Model(4, "v1"), Model(64, "v1"), Model(64, "v2")]
    scores = [score_task(model, "starter/lee").score for model in models]
    assert [model.call_count > 0 for model in models] == [True, True, True, False, True, True]
    assert scores[0] == scores[2] == scores[3] != scores[1] == scores[4] == scores[5]
