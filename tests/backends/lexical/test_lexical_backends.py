"""Tokenization and encoding with word vectors and count vectors."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import evalharness
from evalharness.backends.lexical import tokenization
from tests.helpers import encode_hashed_words, read_prediction_table, run_quietly, score_task, write_task, write_vectors

# "The cat drinks water", model-written, with "|" at each word boundary that has no space.
SENTENCES = {
    "en": "the cat drinks water",
    "fr": "le chat boit l|'|eau",
    "es": "el gato bebe agua",
    "de": "die Katze säuft Wasser",
    "el": "η γάτα πίνει νερό",
    "bg": "котката пие вода",
    "ru": "кошка пьёт воду",
    "tr": "kedi su içiyor",
    "ar": "تشرب القطة الماء",
    "vi": "con mèo uống nước",
    "th": "แมว|ดื่ม|น้ำ",
    "zh": "小猫|喝|水",
    "hi": "बिल्ली पानी पीती है",
    "sw": "paka anakunywa maji",
    "ur": "بلی پانی پیتی ہے",
}
CORPUS = ["The cat sat on the mat.", "A dog sat, and the cat ran!", "Dogs and cats: the end", "the the mat"]


def get_tokens(adapter, text):
    return [text[start:end] for start, end in adapter.encode_tokens([text])[0].offsets]


@pytest.mark.parametrize("language", SENTENCES)
def test_word_vectors_tokenize_every_xnli_language(language):
    words = SENTENCES[language].replace("|", " ").split()
    adapter = evalharness.load(write_vectors(words=words))
    text = f"«{SENTENCES[language].replace('|', '')}»!"
    assert get_tokens(adapter, text) == words
    np.testing.assert_allclose(adapter.encode([text])[0], encode_hashed_words(words).mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("language", SENTENCES)
def test_count_vectors_reflect_word_overlap_in_every_xnli_language(language):
    words = SENTENCES[language].replace("|", "|\0").replace(" ", " \0").replace("|", "").split("\0")
    sentence, first_word, last_word = "".join(words), words[0], words[-1]
    vectors = evalharness.load("bow").fit([sentence]).encode([sentence, first_word, last_word]).toarray()
    assert vectors[1].any() and (vectors[1] <= vectors[0]).all() and vectors[1] @ vectors[2] == 0


@pytest.mark.parametrize(
    ("vocabulary", "text", "expected"),
    [
        (["paris", "is"], "Paris IS", ["paris", "is"]),
        (["Paris", "NATO"], "paris nato", ["Paris", "NATO"]),
        (["us", "US"], "US us Us", ["US", "us", "us"]),
        (["café"], "cafe\u0301", ["café"]),
        (["do", "n't", "it", "'s"], "Don’t, it's", ["do", "n't", "it", "'s"]),
        (["don't", "do", "well", "known", "u.s."], "don't well-known U.S.", ["don't", "well", "known", "u.s."]),
    ],
)
def test_lookup_matches_the_vocabulary_case_and_tokenization(vocabulary, text, expected):
    one_hot_vectors = np.eye(len(vocabulary) + 1)[:-1]
    Path("v.txt").write_text(
        "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(vocabulary, one_hot_vectors, strict=True)),
        "utf-8",
    )
    expected_vector = one_hot_vectors[[vocabulary.index(word) for word in expected]].mean(axis=0)
    np.testing.assert_allclose(evalharness.load("v.txt").encode([text])[0], expected_vector, atol=1e-6)


@given(st.lists(st.text("ab AB.-'猫狗\t\xa0\x1c\u2028é\u0301", max_size=20), max_size=5))
def test_text_vector_is_mean_of_known_token_vectors(texts):
    adapter = evalharness.load(write_vectors(words=["a", "ab", "B", "a-b", ",", "'", "猫狗", "猫", "é"]))
    vectors = adapter.encode(texts)
    assert vectors.shape == (len(texts), 64) and vectors.dtype == np.float32
    for vector, tokens in zip(vectors, adapter.encode_tokens(texts), strict=True):
        known_vectors = tokens.vectors[tokens.vectors.any(axis=1)]
        np.testing.assert_allclose(vector, known_vectors.sum(axis=0) / max(len(known_vectors), 1), atol=1e-5)


def test_unknown_and_empty_texts_have_zero_similarity_and_are_reported():
    pairs = {"a": ["film", "", "qzx wvk", "river"], "b": ["film", "film", "qzx", "jjj."], "label": [4.0, 1.0, 2.0, 0.0]}
    fields = {"kind": "graded", "labels": [], "texts": ["a", "b"], "metrics": "pearson", "protocols": "similarity"}
    result = score_task(write_vectors(), write_task({"validation": pairs}, **fields))
    assert read_prediction_table(result).prediction.tolist() == [1, 0, 0, 0]
    assert result.texts.unknown_word_rate == pytest.approx(4 / 6) and "zero_vectors" in result.flags


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        ("bow", CountVectorizer(token_pattern=r"\w+")),
        ("bow,weighting=binary,min_count=2", CountVectorizer(token_pattern=r"\w+", binary=True, min_df=2)),
        ("ngrams", CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2))),
        ("tfidf", TfidfVectorizer(token_pattern=r"\w+")),
    ],
)
def test_count_vectors_are_sparse_and_match_scikit_learn(model, reference):
    Path("corpus.txt").write_text("\n".join(CORPUS))
    texts = ["The cat sat", "unseen words", "", "mat mat dog", "The cat sat"]
    for adapter in (evalharness.load(model).fit(CORPUS), evalharness.load(f"{model},corpus=corpus.txt")):
        vectors = adapter.encode(texts)
        assert sparse.issparse(vectors) and vectors.dtype == np.float32
        np.testing.assert_allclose(vectors.toarray(), reference.fit(CORPUS).transform(texts).toarray(), atol=1e-6)


def test_lsa_is_the_truncated_svd_of_tfidf():
    left_vectors, singular_values, _ = np.linalg.svd(
        TfidfVectorizer(token_pattern=r"\w+").fit_transform(CORPUS).toarray()
    )
    vectors, expected = (
        evalharness.load("lsa,dim=2").fit(CORPUS).encode(CORPUS),
        left_vectors[:, :2] * singular_values[:2],
    )
    np.testing.assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=1e-5)


@pytest.mark.parametrize("model", ["bow", "ngrams", "tfidf", "lsa", "vectors.txt"])
def test_backend_passes_conformance_check(model):
    write_vectors()
    evalharness.check_adapter(model)


def test_encode_before_fit_is_rejected():
    with pytest.raises(evalharness.InputError, match="call fit"):
        evalharness.load("tfidf").encode(["text"])


def test_counts_are_fitted_only_on_training_texts():
    train_columns = {"text": [f"{['bad', 'good'][index % 2]} {index}" for index in range(40)], "label": [0, 1] * 20}
    result = score_task(
        "tfidf", write_task({"train": train_columns, "validation": {"text": ["awful", "fine"], "label": [0, 1]}})
    )
    assert result.texts.unknown_word_rate == 1 and not any("own unlabelled" in note for note in result.notes)


def test_fitting_on_evaluation_texts_adds_a_note():
    Path("corpus.txt").write_text("\n".join(CORPUS))
    results = run_quietly(["tfidf", "tfidf,corpus=corpus.txt"], "starter/lee")
    assert ["own unlabelled texts" in " ".join(result.notes) for result in results] == [True, False]
    assert "own unlabelled texts" in Path("results/leaderboard.md").read_text("utf-8")


def test_word_similarity_is_not_applicable_to_counts():
    [result] = run_quietly("tfidf", "starter/wordsim353")
    assert (result.status, result.score) == ("not_applicable", None)
    markdown = Path("results/leaderboard.md").read_text("utf-8")
    assert "| n/a |" in markdown and result.reason in markdown


def test_randomized_lsa_is_deterministic_for_a_seed():
    texts = [
        " ".join(f"w{word_id}" for word_id in row) for row in np.random.default_rng(0).integers(900, size=(600, 8))
    ]
    vectors, same_seed_vectors, other_seed_vectors = (
        evalharness.load(f"lsa,dim=5,seed={seed}").fit(texts).encode(texts) for seed in (0, 0, 1)
    )
    assert np.allclose(vectors, same_seed_vectors, atol=1e-5) and not np.allclose(
        vectors, other_seed_vectors, atol=1e-3
    )


@given(st.text(st.characters(max_codepoint=127)) | st.text(st.characters(max_codepoint=0xE40)))
def test_tokenization_fast_paths_match_the_patterns(text):
    assert tokenization.extract_counted_words(text) == tokenization.COUNTED_WORD.findall(tokenization.fold_text(text))
    for chunk in filter(tokenization.is_single_token, [text, "".join(filter(str.isalnum, text))]):
        assert tokenization.TRAINING_TOKEN_PATTERN.findall(chunk) == [chunk]


@pytest.mark.parametrize("model", ["tfidf", "word2vec,dim=8,epochs=20"])
@pytest.mark.parametrize("symbols", [("😡", "😍"), ("👎🏽", "❤️"), (":(", ":-)"), ("🇫🇷", "🇩🇪")])
def test_emoji_and_emoticons_are_words(model, symbols):
    rows = "".join(f"row{index} {symbols[index % 2]},{'ab'[index % 2]}\n" for index in range(30))
    Path("train.csv").write_text(f"text,label\n{rows}", "utf-8")
    Path("test.csv").write_text(f"text,label\n{rows.replace('row', 'other')}", "utf-8")
    assert score_task(model, evalharness.OwnData("test.csv", train="train.csv")).score == 1
