import gzip
import json
import random
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalharness
from evalharness.backends.lexical.corpus import Corpus
from evalharness.training.glove import count_cooccurrences
from evalharness.training.tokenized_corpus import TokenizedCorpus
from tests import gensim_reference
from tests.gensim_reference import run_with_gensim
from tests.helpers import run_quietly, score_task

TOPIC_WORDS = [
    ["river", "lake", "boat", "fish", "water", "shore", "wave", "sail", "reed", "harbour"],
    ["engine", "wheel", "road", "truck", "fuel", "brake", "tyre", "motor", "gear", "piston"],
    ["bread", "salt", "soup", "oven", "flour", "butter", "onion", "spoon", "café", "pepper"],
]
_rng = random.Random(0)
LINES = [
    " ".join(_rng.choices(TOPIC_WORDS[index % 3], k=_rng.randint(2, 9))).capitalize() + "." for index in range(1500)
]
WORD_METHODS = [
    "word2vec,workers=1",
    "word2vec,cbow=true,workers=1",
    "fasttext,buckets=2000,workers=1",
    "glove",
    "nnlm",
]
TOPIC_METHODS = ["lsa", "plsa", "nmf", "lda"]


@pytest.fixture
def corpus_path():
    Path("corpus.txt.gz").write_bytes(gzip.compress("\n".join(LINES).encode()))
    return "corpus.txt.gz"


def train_model(method, corpus_path, output_path=None, topic_count=3):
    output_path = output_path or ("model.npz" if method.partition(",")[0] in TOPIC_METHODS else "model.bin")
    record = evalharness.train(
        f"{method},dim={topic_count if output_path.endswith('npz') else 16},epochs=8",
        corpus_path,
        output_path,
        quiet=True,
    )
    return output_path, record


@pytest.mark.slow
@pytest.mark.parametrize("method", WORD_METHODS + TOPIC_METHODS)
def test_trained_model_recovers_synthetic_topics_and_conforms(corpus_path, method):
    output_path, _ = train_model(method, corpus_path)
    vectors = evalharness.load(output_path).encode([word for topic in TOPIC_WORDS for word in topic])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest_indices = (vectors @ vectors.T - 2 * np.eye(30)).argmax(axis=1)
    assert (nearest_indices // 10 == np.arange(30) // 10).all()
    evalharness.check_adapter(output_path)
    assert not evalharness.load(output_path).encode([""]).any()


@pytest.mark.slow
@pytest.mark.parametrize("method", [WORD_METHODS[0], *WORD_METHODS[3:], *TOPIC_METHODS[1:]])
def test_seed_is_recorded_and_determines_the_model(corpus_path, method):
    vectors = []
    for seed in (1, 1, 2):
        output_path, _ = train_model(f"{method},seed={seed}", corpus_path, topic_count=5)
        assert json.loads(Path(f"{output_path}.json").read_bytes())["settings"]["seed"] == seed
        vectors.append(evalharness.load(output_path).encode(LINES[:9]))
    assert np.allclose(vectors[0], vectors[1], atol=1e-5) and not np.array_equal(vectors[0], vectors[2])


@pytest.mark.parametrize("method", ["glove", "word2vec", "fasttext,buckets=2000"])
@pytest.mark.parametrize("output_path", ["v.bin", "v.txt"])
def test_gensim_reads_the_trained_word_vectors(corpus_path, method, output_path):
    train_model(method, corpus_path, output_path)
    if method.startswith("fasttext") and output_path == "v.bin":
        words = ["café", "river", "rivers"]
        expected = gensim_reference.get_fasttext_vectors(output_path, words)
    else:
        words, expected = gensim_reference.read_word2vec_format(output_path, binary=output_path == "v.bin")
        assert sorted(words) == sorted(word for topic in TOPIC_WORDS for word in topic)
    np.testing.assert_allclose(evalharness.load(output_path).encode(words), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", TOPIC_METHODS[1:])
def test_topic_vector_is_dense_and_batch_invariant(corpus_path, method):
    adapter = evalharness.load(f"{method},dim=7,corpus={corpus_path}")
    texts = ["river " * 300 + "bread", "", *LINES[:20]]
    batch_vectors = adapter.encode(texts)
    np.testing.assert_allclose(batch_vectors, [adapter.encode([text])[0] for text in texts], atol=1e-5)
    assert batch_vectors.shape == (22, 7) and (method == "nmf" or batch_vectors[0].sum() == pytest.approx(1))
    assert method != "lda" or batch_vectors[0].min() > 0  # small topic weights are not thresholded


@pytest.mark.slow
def test_lda_posterior_is_exact_for_a_single_word(corpus_path):
    train_model("lda", corpus_path, "lda.npz")
    archive = np.load("lda.npz")
    words, topics = json.loads(archive["index"].tobytes())["terms"], archive["topics"].astype(float)
    likelihoods = (topics / topics.sum(axis=1, keepdims=True)).T
    # The mean of a Dirichlet whose prior sums to 1, after one draw whose topic posterior follows from Bayes' rule.
    expected = (likelihoods / likelihoods.sum(axis=1, keepdims=True) + 1 / len(topics)) / 2
    np.testing.assert_allclose(evalharness.load("lda.npz").encode(words), expected, atol=1e-5)


@pytest.mark.slow
def test_coherence_matches_gensim_document_level_npmi(corpus_path, run_cli):
    assert (
        "Coherence (NPMI) of 4 topics"
        in run_cli("train", "lda,dim=4", corpus_path, "--out", "lda.npz", "--seed", "3").out
    )
    record, texts = json.loads(Path("lda.npz.json").read_bytes()), [line.lower()[:-1].split() for line in LINES]
    topics = [topic.split() for topic in record["topics"]]
    assert record["coherence"] == pytest.approx(compute_coherence(topics, texts), abs=1e-4)
    assert record["settings"]["seed"] == 3


@run_with_gensim
def compute_coherence(topics, texts):
    from gensim.corpora import Dictionary
    from gensim.models import CoherenceModel

    options = {"coherence": "c_npmi", "window_size": 99, "processes": 1}
    return CoherenceModel(topics=topics, texts=texts, dictionary=Dictionary(texts), **options).get_coherence()


@given(st.lists(st.lists(st.sampled_from("abcd"), max_size=9), max_size=6), st.integers(1, 12))
def test_cooccurrences_match_a_naive_count(lines, window):
    lines, expected = [*lines, ["a", "b"]], Counter()
    for line in lines:
        for (first_index, first_word), (second_index, second_word) in permutations(enumerate(line), 2):
            if (distance := abs(first_index - second_index)) <= window:
                expected[first_word, second_word] += 1 / distance
    corpus = TokenizedCorpus(map(" ".join, lines), Path("words.txt"), 1)
    expected_matrix = [[expected[word, context] for context in corpus.vocabulary] for word in corpus.vocabulary]
    np.testing.assert_allclose(count_cooccurrences(corpus, window).toarray(), expected_matrix, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["word2vec", "fasttext,buckets=500", "glove", "nnlm", "plsa", "nmf", "lda"])
def test_method_without_a_corpus_is_fitted_on_each_task(dataset_directory, method):
    results = run_quietly(
        f"{method},dim=8,epochs=2",
        ["glue/sst2", "superglue/wic", "squad/v1", "mmlu/astronomy"],
        data_dir=dataset_directory,
    )
    assert [result.reason for result in results] == [None] * 4


def test_trained_model_is_cached_until_the_corpus_changes(corpus_path):
    model = f"glove,dim=4,epochs=1,corpus={corpus_path}"
    for output_directory, file_count in (("a", 1), ("b", 1), ("c", 2)):
        if output_directory == "c":
            Path(corpus_path).write_text("\n".join(LINES[:200]), "utf-8")
        score_task(model, "starter/lee", out=output_directory)
        assert len(list(Path("cache").rglob("trained/*"))) == file_count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n\r\n", " "])
def test_corpus_encodings_and_line_endings_are_read(encoding, newline):
    lines = LINES * 25  # longer than the sample for encoding detection
    Path("c.txt").write_bytes(newline.join(lines).encode(encoding))
    texts = list(Corpus(Path("c.txt")))
    assert " ".join(texts) == " ".join(lines) and max(map(len, texts)) < 60_000 and (newline == " " or texts == lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("wrod2vec c.txt --out v.bin", "Did you mean 'word2vec'?"),
        ("elmo-small c.txt --out v.bin", "unknown method 'elmo-small'"),
        ("glove,cbow=true c.txt --out v.bin", "unknown setting 'cbow'"),
        ("lda c.txt --out v.bin", "ending in .npz"),
        ("glove c.txt --out c.txt", "is the corpus"),
        ("glove c.txt --out v.bin", "the corpus is too small"),
        ("nmf c.txt --out v.npz", "no word is in 2 or more"),
        ("glove ../c.txt --out c.txt", "would be overwritten"),
        ("glove absent.txt --out v.bin", "no such file"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(run_cli, arguments, message):
    for file_name in ("c.txt", "../c.txt"):
        Path(file_name).write_text("only three words")
    assert message in run_cli("train", *arguments.split()).error
    assert [file.name for file in Path().iterdir() if file.is_file()] == ["c.txt"]
    assert Path("c.txt").read_text() == "only three words"


def test_lines_can_be_joined_into_longer_texts(corpus_path):
    assert train_model("lsa,lines=7", corpus_path)[1]["texts"] == 215  # the last text has two lines


def test_json_lines_corpus_yields_its_texts():
    Path("c.jsonl").write_text(
        "".join(json.dumps({"id": 1, "text": text}) + "\n\n" for text in ["a\ncafé", "b " * 40_000])
    )
    assert list(Corpus(Path("c.jsonl"))) == ["a\ncafé", ("b " * 40_000).strip()]
    Path("c.jsonl").write_text('{"text": "a"}\n{"body": "b"}')
    with pytest.raises(evalharness.InputError, match="line 2"):
        list(Corpus(Path("c.jsonl")))
