"""`--contamination` finds the rows that share a 13-gram with a corpus."""

import gzip
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalharness.runner import contamination
from evalharness.tasks.examples import Examples
from tests.helpers import encode_hashed_words, read_prediction_table, score_task, write_task


def write_long_text_task(row_count=40):
    """Return the path of a task with 20-word texts, and the words of each scored row."""
    rng = random.Random(0)
    texts = [" ".join(f"w{rng.randrange(300)}" for _ in range(20)) for _ in range(2 * row_count)]
    split_texts, labels = {"train": texts[row_count:], "validation": texts[:row_count]}, [0, 1] * (row_count // 2)
    task = write_task({name: {"text": column, "label": labels} for name, column in split_texts.items()})
    return task, [text.split() for text in split_texts["validation"]]


def test_only_rows_with_a_shared_13_gram_are_flagged():
    task, words = write_long_text_task()
    documents = [
        f"before {' '.join(words[3][:13])} after",
        ", ".join(words[5][7:]).upper(),
        " ".join(words[8][2:9]) + "\n" + " ".join(words[8][9:15]),
        " ".join(words[10][:12]),  # only a 12-gram
        " ".join([*words[11][:7], "other", *words[11][7:19]]),
    ]
    Path("corpus.gz").write_bytes(gzip.compress("\nfiller\n".join(documents).encode()))
    result = score_task(encode_hashed_words, task, contamination="corpus.gz")
    table = read_prediction_table(result)
    assert table.id[table.contaminated].tolist() == [3, 5, 8] and result.contaminated == 3
    assert result.metrics["clean"] == pytest.approx((table.label == table.prediction)[~table.contaminated].mean())
    default_result = score_task(encode_hashed_words, task)
    assert "clean of corpus.gz (37 rows)" in Path("results/leaderboard.md").read_text("utf-8")
    assert result.score == default_result.score and "3 of 40 rows are in the corpus" in result.notes[0]


@given(
    st.lists(st.text("ab", min_size=1, max_size=18), min_size=2, max_size=6),
    st.text("aabbc", min_size=1, max_size=150),
    st.integers(1, 60),
)
def test_search_matches_substring_search_for_any_block_size(monkeypatch, texts, corpus, block_size):
    monkeypatch.setattr(contamination, "_CHARACTERS_PER_BLOCK", block_size)
    corpus += texts[0][2:]
    Path("corpus.txt").write_text("\n".join(corpus))
    examples = Examples(np.arange(len(texts)), [[" ".join(text) for text in texts]], None, None, len(texts))
    expected = [any(text[start : start + 13] in corpus for start in range(max(len(text) - 12, 1))) for text in texts]
    assert contamination.find_contaminated_rows([examples], Path("corpus.txt"))[0].tolist() == expected


@pytest.mark.slow
def test_peak_memory_is_independent_of_corpus_size(monkeypatch):
    monkeypatch.setattr(contamination, "_CHARACTERS_PER_BLOCK", 20_000)
    examples, peak_bytes = Examples(np.arange(1), [["a " * 20]], None, None, 1), []
    for line_count in (10, 4000, 16_000):  # the first search is a warm-up that includes imports
        lines = (" ".join(f"{'x' * 30}{line}y{word}" for word in range(9)) for line in range(line_count))
        Path("corpus.txt").write_text("".join(f"{line}\n" for line in lines))  # every word is distinct
        tracemalloc.start()
        contamination.find_contaminated_rows([examples], Path("corpus.txt"))
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.2 * peak_bytes[1]
