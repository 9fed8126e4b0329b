"""Loading and averaging word vectors, against gensim."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import evalharness
from benchmarks.common import Comparison, alternate_timers, format_agreement, read_column, time_call
from tests.gensim_reference import run_with_gensim

_VOCABULARY_SIZE = 400_000


def _write_vectors(path: Path, words: list[str], dim: int) -> None:
    """Write random values with five significant digits, as in GloVe. With a header, gensim reads the file once."""
    rng = np.random.default_rng(0)
    values = np.array([f"{value:.5g}" for value in rng.normal(0, 0.4, 200_000)], dtype=object)
    with path.open("w", encoding="utf-8") as file:
        file.write(f"{len(words)} {dim}\n")
        file.writelines(f"{word} {' '.join(rng.choice(values, dim))}\n" for word in words)


@run_with_gensim
def _time_gensim_load(path: str) -> tuple:
    import time

    from gensim.models import KeyedVectors

    start_time = time.perf_counter()
    keyed_vectors = KeyedVectors.load_word2vec_format(path)
    return time.perf_counter() - start_time, keyed_vectors.index_to_key, keyed_vectors.vectors


@run_with_gensim
def _time_gensim_mean(path: str, texts: list[str]) -> tuple:
    import time

    import numpy as np
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors.load_word2vec_format(path)
    start_time = time.perf_counter()
    vectors = np.array([keyed_vectors.get_mean_vector(text.split(), pre_normalize=False) for text in texts])
    return time.perf_counter() - start_time, vectors


def benchmark_loading() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "vectors.txt")
        _write_vectors(path, [f"word{index}" for index in range(_VOCABULARY_SIZE)], 300)
        peer_seconds, expected_words, expected_vectors = _time_gensim_load(str(path))
        for workload in (f"Load {_VOCABULARY_SIZE:,} × 300 text vectors", "Load them a second time"):
            seconds, (words, vectors) = time_call(lambda: evalharness.load(path).vocabulary(_VOCABULARY_SIZE + 1))
            if words != expected_words:
                raise SystemExit(f"the vocabulary of {path} differs from the vocabulary that gensim reads")
            agreement = format_agreement(np.abs(vectors - expected_vectors).max(), 1e-6, "vectors")
            yield Comparison(workload, "gensim", peer_seconds, seconds, agreement)


def benchmark_mean_pooling() -> Iterator[Comparison]:
    texts = read_column("nyu-mll/glue", "sst2", "train", "sentence")
    # gensim does not tokenize, so every word that the harness would split further must be in the vocabulary.
    # Rare alphabetic words are out of vocabulary.
    frequencies = Counter(word for text in texts for word in text.split())
    words = [word for word in frequencies if frequencies[word] > 3 or not (word.isascii() and word.isalpha())]
    for dim in (50, 300):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "vectors.txt")
            _write_vectors(path, words, dim)
            time_harness = partial(time_call, evalharness.load(path).encode, texts)
            timings = alternate_timers(partial(_time_gensim_mean, str(path), texts), time_harness, round_count=5)
        (peer_seconds, expected), (seconds, vectors) = timings
        agreement = format_agreement(np.abs(vectors - expected).max(), 1e-5, "vectors")
        workload = f"Mean vectors of SST-2's {len(texts):,} texts, {dim} dimensions"
        yield Comparison(workload, "gensim", peer_seconds, seconds, agreement)
