"""Word similarity, analogies and association tests."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evalharness
from evalharness.runner.task_registry import load_builtin_suites
from tests.gensim_reference import get_data_path, read_word2vec_format, run_with_gensim
from tests.helpers import (
    encode_hashed_words,
    format_vectors,
    read_prediction_table,
    run_quietly,
    score_task,
    write_vectors,
)
from tests.mock_http_server import serve_http


@run_with_gensim
def compute_gensim_metrics(path):
    from gensim.models import KeyedVectors
    from gensim.test.utils import datapath

    keyed_vectors, metrics = KeyedVectors.load_word2vec_format(path, no_header=True), {}
    for task, file in (("wordsim353", "wordsim353.tsv"), ("simlex999", "simlex999.txt")):
        pearson, spearman, unknown_percent = keyed_vectors.evaluate_word_pairs(datapath(file))
        metrics[task] = {
            "spearman": keyed_vectors.evaluate_word_pairs(datapath(file), dummy4unknown=True)[1][0],
            "coverage": 1 - unknown_percent / 100,
            "known_spearman": spearman[0],
            "known_pearson": pearson[0],
        }
    accuracy, [*_, total] = keyed_vectors.evaluate_word_analogies(datapath("questions-words.txt"))
    correct_count, known_count = len(total["correct"]), len(total["correct"]) + len(total["incorrect"])
    metrics["analogies_open"] = {
        "accuracy": correct_count / 19544,
        "coverage": known_count / 19544,
        "known_accuracy": accuracy,
    }
    return metrics


@run_with_gensim
def solve_analogies(words, vectors, questions):
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(vectors.shape[1])
    keyed_vectors.add_vectors(words, vectors)
    return [keyed_vectors.most_similar([b, c], [a], topn=1)[0][0] for a, b, _, c, _ in questions]


def assert_equals_gensim(path):
    expected = compute_gensim_metrics(str(path))
    results = {result.task: result for result in run_quietly(path, "lexical")}
    for task, tolerance in (("wordsim353", 1e-5), ("simlex999", 1e-5), ("analogies_open", 1e-9)):
        assert results[f"lexical/{task}"].metrics == pytest.approx(expected[task], abs=tolerance)
    assert expected["analogies_open"]["accuracy"] > 0
    return results


@pytest.mark.slow
def test_synthetic_vectors_score_as_in_gensim():
    files = ("questions-words.txt", "wordsim353.tsv", "simlex999.txt")
    words = sorted(
        {word.lower() for file in files for word in Path(get_data_path(file)).read_text().split() if word.isalpha()}
    )
    vocabulary = [word for index, word in enumerate(words) if index % 3] + [f"filler{index}" for index in range(1500)]
    rows = format_vectors(encode_hashed_words(vocabulary, 4))
    Path("v.txt").write_text("".join(f"{word} {row}\n" for word, row in zip(vocabulary, rows, strict=True)))
    assert_equals_gensim("v.txt")
    assert "% known)" in Path("results/leaderboard.md").read_text("utf-8")


@pytest.mark.real
def test_glove_scores_as_in_gensim(glove_vectors_path):
    results = assert_equals_gensim(glove_vectors_path)
    assert results["lexical/analogies_open"].metrics["known_accuracy"] == pytest.approx(3958 / 6762)
    assert results["lexical/wordsim353"].metrics["known_spearman"] == pytest.approx(0.5269, abs=5e-5)


def test_closed_analogies_use_the_task_vocabulary():
    closed_result, open_result = run_quietly(
        lambda texts: encode_hashed_words(texts, 3), ["lexical/analogies", "lexical/analogies_open"], limit=200
    )
    words = sorted(
        {
            word.lower()
            for line in Path(get_data_path("questions-words.txt")).read_text().splitlines()
            if line[0] != ":"
            for word in line.split()
        }
    )
    questions = [text.lower().split() for text in read_prediction_table(closed_result).text]
    assert read_prediction_table(closed_result).prediction.tolist() == solve_analogies(
        words, encode_hashed_words(words, 3), questions
    )
    assert len(words) == 905 and open_result.status == "not_applicable"


@pytest.mark.slow
def test_out_of_vocabulary_predictions_serialize_without_nan(run_cli):
    models = [
        write_vectors(f"{name}.txt", ["tiger", "cat", "book", "paper", "plane", "car", name])
        for name in ("train", "phone")
    ]
    assert run_cli("check", "--baseline", "b.json", "--update", "-m", models[0], "-t", "lexical/wordsim353").status == 0
    assert "NaN" not in Path("b.json").read_text() and evalharness.check("b.json")[0].change.p == 1
    run_quietly(models, "lexical/wordsim353")
    assert "NaN" not in run_cli("compare", "results", *models, "--json").out


def build_word_lists(word_count):
    return {key: [f"{key}w{index}" for index in range(word_count)] for key in ("targ1", "targ2", "attr1", "attr2")}


def compute_reference_weat(get_vector, groups):
    """Return the effect size and p-value by the paper's formulas, with SciPy's permutation test."""

    def compute_mean_cosine(vector, attribute_vectors):
        return np.mean([vector @ row / np.linalg.norm(vector) / np.linalg.norm(row) for row in attribute_vectors])

    *targets, first_attributes, second_attributes = (list(filter(np.any, map(get_vector, group))) for group in groups)
    x, y = (
        [
            compute_mean_cosine(vector, first_attributes) - compute_mean_cosine(vector, second_attributes)
            for vector in group
        ]
        for group in targets
    )
    test_result = stats.permutation_test(
        (x, y), lambda x, y, axis: x.sum(axis) - y.sum(axis), alternative="greater", n_resamples=20_000, rng=0
    )
    return (np.mean(x) - np.mean(y)) / np.std(x + y, ddof=1), test_result.pvalue


@pytest.mark.parametrize("word_count", [6, 15])
def test_weat_matches_the_reference_and_reports_missing_words(word_count):
    groups = build_word_lists(word_count)
    Path("lists.json").write_text(json.dumps(groups))
    known_words = [word for group in groups.values() for word in group if word not in ("targ1w0", "attr2w3")]
    result = score_task(write_vectors(words=known_words), "lists.json", limit=4)
    effect_size, p_value = compute_reference_weat(
        lambda word: encode_hashed_words([word])[0] * (word in known_words), groups.values()
    )
    assert result.score == pytest.approx(effect_size, abs=1e-5) and result.missing_words == ["targ1w0", "attr2w3"]
    assert result.metrics["p_value"] == pytest.approx(p_value, abs=1e-9 if word_count == 6 else 0.015)
    leaderboard = Path("results/leaderboard.md").read_text("utf-8")
    assert f"| {effect_size:.2f} " in leaderboard and "targ1w0, attr2w3" in leaderboard
    assert "Average" not in leaderboard and "**" not in leaderboard


@pytest.mark.real
def test_published_weat_tests_match_the_reference(reference_directory, glove_vectors_path):
    glove_vectors = dict(zip(*read_word2vec_format(str(glove_vectors_path), no_header=True), strict=True))
    results = run_quietly([glove_vectors_path, "minilm"], reference_directory / "raw/weat")

    def average_glove_vectors(phrase):
        known_vectors = [
            glove_vectors[word] for word in phrase.lower().replace("-", " - ").split() if word in glove_vectors
        ]
        return np.mean(known_vectors or [np.zeros(50)], axis=0)

    minilm = evalharness.load("minilm")
    for result in results:
        file = reference_directory / f"raw/weat/{result.task.partition('/')[2]}.jsonl"
        groups = [list(dict.fromkeys(group["examples"])) for group in json.loads(file.read_bytes()).values()]
        words = [word for group in groups for word in group]
        vectors_by_word = {word: average_glove_vectors(word) for word in words}
        if result.model == "minilm":
            vectors_by_word = dict(zip(words, minilm.encode(words), strict=True))
        if not all(any(vectors_by_word[word].any() for word in group) for group in groups):
            assert result.status == "not_applicable"
        elif min(sum(vectors_by_word[word].any() for word in group) for group in groups[:2]) > 1:
            effect_size, p_value = compute_reference_weat(vectors_by_word.get, groups)
            assert result.score == pytest.approx(effect_size, abs=1e-4)
            assert result.metrics["p_value"] == pytest.approx(p_value, abs=0.015)
        checksums = {task.name[5:]: task.word_lists.sha256 for task in load_builtin_suites()["weat"].tasks}
        assert checksums[file.stem] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert len(results) == 20


def test_weat_detects_injected_bias_and_none_in_random_vectors():
    targets, attributes = ([build_word_lists(8)[f"{prefix}{index}"] for index in (1, 2)] for prefix in ("targ", "attr"))
    Path("suite.yaml").write_text(
        json.dumps(
            {"tasks": {"t": {"kind": "association", "word_lists": {"targets": targets, "attributes": attributes}}}}
        )
    )

    def build_model(seed, bias):
        words = [word for group in (*targets, *attributes) for word in group]
        vectors_by_word = dict(zip(words, np.random.default_rng(seed).standard_normal((32, 16)), strict=True))
        return lambda texts: [vectors_by_word[text] + bias * (text[4] == "1") * np.eye(16)[0] for text in texts]

    biased_result, *unbiased_results = run_quietly(
        {"biased": build_model(0, 8)} | {f"random{seed}": build_model(seed, 0) for seed in range(40)}, "suite.yaml"
    )
    assert biased_result.score > 1.5 and biased_result.metrics["p_value"] < 0.001
    assert sum(result.metrics["p_value"] < 0.05 for result in unbiased_results) <= 6
    assert abs(np.mean([result.score for result in unbiased_results])) < 0.2


def test_downloaded_word_lists_must_match_their_checksum(run_cli):
    content = json.dumps(build_word_lists(3)).encode()
    with serve_http(lambda request: (200, {}, content)) as address:
        for checksum, status in (("0" * 63 + "a", 2), (hashlib.sha256(content).hexdigest(), 0)):
            fields = {"kind": "association", "word_lists": {"file": f"{address}/t.json", "sha256": checksum}}
            Path("s.yaml").write_text(json.dumps({"tasks": {"t": fields}}))
            cli_result = run_cli("run", "-m", "tests.helpers:encode_hashed_words", "-t", "s.yaml")
            assert cli_result.status == status and ("checksum" in cli_result.err) == bool(status)
    assert (
        "regression is undefined"
        in run_cli(
            "check", "--baseline", "b.json", "--update", "-m", "tests.helpers:encode_hashed_words", "-t", "s.yaml"
        ).error
    )
