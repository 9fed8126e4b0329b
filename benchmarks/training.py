"""Training on the Brown corpus, against gensim's API, including process start-up."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common import Comparison, get_brown_path, run_harness, run_process, time_alternating
from evalharness.backends.lexical.corpus import Corpus
from evalharness.common.gensim_process.environment import get_gensim_python
from evalharness.training.tokenized_corpus import TokenizedCorpus

_EPOCH_COUNT = 5  # gensim's default
_ROUND_COUNT = 12
_GENSIM_SCRIPT = """
import sys
from gensim.models import FastText, Word2Vec
from gensim.models.fasttext import save_facebook_model
from gensim.models.word2vec import LineSentence
method, corpus_path, model_path, epoch_count, worker_count = sys.argv[1:]
settings = dict(sg=1, epochs=int(epoch_count), workers=int(worker_count))
if method == "fasttext":
    save_facebook_model(FastText(LineSentence(corpus_path), bucket=200_000, **settings), model_path)
else:
    Word2Vec(LineSentence(corpus_path), **settings).wv.save_word2vec_format(model_path, binary=True)
"""


def benchmark_training() -> Iterator[Comparison]:
    def train_with_harness(method: str) -> None:
        run_harness("train", f"{method},epochs={_EPOCH_COUNT}", get_brown_path(), "--out", Path(directory, "model.bin"))

    def train_with_gensim(method: str) -> None:
        arguments = method, tokenized_path, Path(directory, "gensim.bin"), _EPOCH_COUNT, os.cpu_count()
        run_process(gensim_python, "-I", "-c", _GENSIM_SCRIPT, *arguments)

    gensim_python = get_gensim_python()
    with tempfile.TemporaryDirectory() as directory:
        # gensim reads a pre-tokenized corpus, so its time excludes tokenization.
        tokenized_path = TokenizedCorpus(Corpus(get_brown_path()), Path(directory, "words.txt"), 5).path
        trainers = train_with_gensim, train_with_harness
        functions = [partial(train, method) for method in ("word2vec", "fasttext") for train in trainers]
        # gensim's multi-threaded time is bimodal, so the median is unstable.
        timings = time_alternating(
            *functions, partial(train_with_harness, "glove"), round_count=_ROUND_COUNT, aggregate=fmean
        )
    peer_skip_gram_seconds, skip_gram_seconds, peer_fasttext_seconds, fasttext_seconds, glove_seconds = (
        seconds for seconds, _ in timings
    )
    workload, agreement = f"Train skip-gram on Brown, {_EPOCH_COUNT} epochs", "the same words and settings"
    yield Comparison(workload, "gensim", peer_skip_gram_seconds, skip_gram_seconds, agreement)
    yield Comparison("The same, fastText", "gensim", peer_fasttext_seconds, fasttext_seconds, agreement)
    agreement = "the same words, dimension and epochs"
    yield Comparison("The same, GloVe", "evalharness skip-gram", skip_gram_seconds, glove_seconds, agreement)
