"""Text files are decoded in the encoding that they were saved in."""

from pathlib import Path

import pytest

from evalharness.backends.lexical.corpus import Corpus
from tests.helpers import read_prediction_table, score_task

SAMPLES = {
    "cp1250": "świetny żółty film był za długi",
    "cp1251": "отличный фильм, очень хорошо",
    "cp1252": "Müller’s “splendid” café on the Straße",
    "cp1253": "πολύ καλή ταινία",
    "cp1254": "çok güzel ışık, kötü değil şey",
    "shift_jis": "とても良い映画でした",
    "gbk": "这部电影非常好看",
    "utf-16-le": "a café with no byte-order mark",
    "utf-8": "çAc",
}


@pytest.mark.parametrize("encoding", SAMPLES)
def test_table_and_corpus_are_decoded(encoding):
    texts = [f"{SAMPLES[encoding]} {index}" for index in range(20)]
    rows = "".join(f'"{text}",{index % 2}\n' for index, text in enumerate(texts))
    Path("data.csv").write_bytes(f"text,label\n{rows}".encode(encoding))
    Path("corpus.txt").write_bytes("\n".join(texts).encode(encoding))
    assert read_prediction_table(score_task("bow", "data.csv")).text.tolist() == texts
    assert list(Corpus(Path("corpus.txt"))) == texts


@pytest.mark.parametrize(
    "text", ["çAc", "C++ +AGE- ~{ab~}", "plain words\n" * 100_000 + "café", "a" + "é\n" * 400_000], ids=len
)
def test_utf8_is_detected_from_an_ambiguous_sample(text):
    Path("corpus.txt").write_text(text, "utf-8")
    assert list(Corpus(Path("corpus.txt"))) == text.splitlines()
