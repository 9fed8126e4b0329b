"""Duplicates never leak a label, `--limit` never shrinks the training set, and the order of rows does not matter."""

import random
import string
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalharness
from tests import tiny_hub
from tests.helpers import encode_hashed_words, read_prediction_table, run_quietly, score_task, write_task
from tests.table_helpers import write_csv

SINGLE_HEADER, PAIR_HEADER = ["text", "label"], ["text1", "text2", "label"]
VARIATIONS = {
    "exact": str,
    "trailing space": lambda text: text + " ",
    "inner whitespace": lambda text: text.replace(" ", " \u00a0"),
    "capital": str.capitalize,
    "punctuation": lambda text: f"“{text}!”",
    "symbols": lambda text: f"> `{text}` ~ ®😀",
    "markup": lambda text: f"&quot;{text}&quot;<br />",
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "no accent": lambda text: text.replace("é", "e"),
    "zero width": lambda text: "\u200b" + text,
}


def build_random_rows(rng, row_count, text_count=1):
    """Return rows whose words are unique and whose labels are random."""

    def build_text():
        return " ".join("".join(rng.choices(string.ascii_lowercase, k=8)) for _ in range(4)) + " café"

    return [[*(build_text() for _ in range(text_count)), rng.choice(["yes", "no"])] for _ in range(row_count)]


def build_learnable_rows(rng, row_count):
    labels = [rng.randrange(2) for _ in range(row_count)]
    keywords = [tiny_hub.KEYWORDS[label if rng.random() < 0.8 else 1 - label] for label in labels]
    return [
        [f"{tiny_hub.generate_sentence(rng)} {keyword}", tiny_hub.generate_sentence(rng), "ab"[label]]
        for keyword, label in zip(keywords, labels, strict=True)
    ]


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(0, 1000), st.lists(st.sampled_from(list(VARIATIONS)), min_size=1, max_size=3), st.booleans())
def test_duplicates_do_not_inflate_a_cross_validated_score(seed, variations, is_pair):
    rng = random.Random(seed)
    rows = build_random_rows(rng, 80, 1 + is_pair)
    rows += [[*map(VARIATIONS[name], texts[::-1]), label] for *texts, label in rows for name in variations]
    rng.shuffle(rows)
    result = score_task("tfidf", write_csv(PAIR_HEADER if is_pair else SINGLE_HEADER, rows))
    assert result.metrics["accuracy"] < 0.7 and result.units == 80  # 0.7 is 3.6 standard errors above chance


@pytest.mark.parametrize("variation", VARIATIONS)
def test_duplicates_of_scored_rows_are_not_trained_on(variation):
    scored_rows, training_rows = (build_random_rows(random.Random(seed), 60) for seed in (0, 1))
    write_csv(SINGLE_HEADER, scored_rows, "scored.csv")
    duplicates = [[VARIATIONS[variation](text), label] for text, label in scored_rows]
    deduplicated_result, overlapping_result = (
        score_task("tfidf", evalharness.OwnData("scored.csv", train=write_csv(SINGLE_HEADER, rows, "train.csv")))
        for rows in (training_rows, training_rows + duplicates)
    )
    assert (
        overlapping_result.score == deduplicated_result.score
        and "60 training row(s) were excluded" in overlapping_result.notes[0]
    )


@pytest.mark.parametrize("as_published", [False, True])
def test_yaml_task_trains_on_scored_rows_only_as_published(as_published):
    rows = build_random_rows(random.Random(0), 120)
    splits = {
        name: {"text": [text for text, _ in split_rows], "label": [label for _, label in split_rows]}
        for name, split_rows in (("train", rows), ("validation", rows[:60]))
    }
    result = score_task("tfidf", write_task(splits, as_published=as_published))
    assert (result.data.train_rows, "overlap" in result.flags) == (120 if as_published else 60, as_published)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tfidf", encode_hashed_words])
def test_limit_selects_only_the_scored_rows(model):
    rows = [[text, label] for text, _, label in build_learnable_rows(random.Random(0), 200)]
    unlimited_result, limited_result = (
        score_task(model, write_csv(SINGLE_HEADER, rows), limit=limit) for limit in (None, 20)
    )
    expected = read_prediction_table(unlimited_result).set_index("id").loc[read_prediction_table(limited_result).id]
    assert (
        limited_result.n == 20
        and read_prediction_table(limited_result).prediction.tolist() == expected.prediction.tolist()
    )
    assert limited_result.texts.total <= 20


def test_limited_result_is_recomputed_when_unscored_rows_change():
    rows = [[text, label] for text, _, label in build_learnable_rows(random.Random(0), 60)]
    first_result = score_task("bow", write_csv(SINGLE_HEADER, rows), limit=10)
    unscored_index = min(set(range(60)) - set(read_prediction_table(first_result).id))
    rows[unscored_index][0] += "!"
    second_result = score_task("bow", write_csv(SINGLE_HEADER, rows), limit=10)
    assert (
        second_result.data.fingerprint == first_result.data.fingerprint
        and second_result.provenance.key != first_result.provenance.key
    )


@pytest.mark.slow
@settings(max_examples=5)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([{}, {"limit": 30, "train_limit": 50}]))
def test_score_is_invariant_to_the_order_of_rows_and_of_a_pair(seed, has_training_file, options):
    rng = random.Random(seed)
    files = {"data.csv": build_learnable_rows(rng, 70), "train.csv": build_learnable_rows(rng, 70)}

    def compute_scores(transform):
        for path, rows in files.items():
            write_csv(PAIR_HEADER, transform(rows), path)
        task = evalharness.OwnData("data.csv", train="train.csv" if has_training_file else None)
        return [result.score for result in run_quietly(["tfidf", "lsa,dim=5"], task, **options)]

    expected = compute_scores(list)
    assert compute_scores(lambda rows: rng.sample(rows, len(rows))) == expected
    swapped_scores = compute_scores(
        lambda rows: [[second_text, first_text, label] for first_text, second_text, label in rows]
    )
    assert swapped_scores == pytest.approx(expected, abs=0.05)  # the features' order changes the solver's rounding


def test_short_rows_are_contaminated_if_the_corpus_contains_all_their_texts():
    rows = build_random_rows(random.Random(0), 30, text_count=2)
    Path("corpus.txt").write_text(
        "\n".join([*(f"so {first_text}, {second_text}." for first_text, second_text, _ in rows[:10]), rows[10][0]]),
        "utf-8",
    )
    result = score_task("bow", write_csv(PAIR_HEADER, rows), contamination="corpus.txt")
    assert read_prediction_table(result).contaminated.tolist() == [True] * 10 + [False] * 20
