"""Word analogies, against gensim."""

import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np

import evalharness
from benchmarks.common import Comparison, alternate_timers, format_agreement, get_glove_path, time_call
from evalharness.kinds.registry import KINDS
from evalharness.protocols.evaluator import EvaluationJob
from evalharness.runner.task_loader import TaskLoader
from evalharness.runner.task_registry import select_tasks
from evalharness.runner.validation import build_scorer
from tests.gensim_reference import read_word2vec_format, run_with_gensim, write_word2vec_format

_TASK_NAME = "lexical/analogies_open"
_FILLER_WORD_COUNT = 40_000


@run_with_gensim
def _time_gensim_analogies(path: str) -> tuple[float, float]:
    import time

    from gensim.models import KeyedVectors
    from gensim.test.utils import datapath

    keyed_vectors = KeyedVectors.load_word2vec_format(path, binary=True)
    start_time = time.perf_counter()
    accuracy, _ = keyed_vectors.evaluate_word_analogies(datapath("questions-words.txt"))
    return time.perf_counter() - start_time, accuracy


def benchmark_analogies() -> Iterator[Comparison]:
    (words, vectors), rng = read_word2vec_format(str(get_glove_path()), no_header=True), np.random.default_rng(0)
    large_vocabulary = words + [f"filler{index}" for index in range(_FILLER_WORD_COUNT)]
    large_table = np.vstack([vectors @ rng.standard_normal((50, 300)), rng.standard_normal((_FILLER_WORD_COUNT, 300))])
    cases = ("GloVe 10k", words, vectors, 5), ("50,000 × 300 synthetic vectors", large_vocabulary, large_table, 1)
    for case_name, case_words, case_vectors, round_count in cases:
        with tempfile.NamedTemporaryFile() as file:
            write_word2vec_format(file.name, case_words, case_vectors, binary=True)
            yield from _compare_with_gensim(case_name, file.name, round_count)


def _compare_with_gensim(case_name: str, path: str, round_count: int) -> Iterator[Comparison]:
    model = evalharness.load(path)
    [(_, task)] = select_tasks([_TASK_NAME], TaskLoader(None, seed=0))

    def compute_accuracy() -> float:
        examples = TaskLoader(None, seed=0).load_scored(task, task.split)
        job = EvaluationJob(task, examples, build_scorer(task), seed=0)
        answers = KINDS[task.kind].get_evaluators(task)["similarity"].predict(job, model.engine).values
        return job.scorer.compute_metrics(examples.targets, answers, examples.units)["known_accuracy"]

    def run_task() -> None:
        with tempfile.TemporaryDirectory() as output_directory:
            evalharness.run(model, _TASK_NAME, out=output_directory, quiet=True)

    compute_accuracy()  # the first call copies the questions from gensim into the cache
    timers = partial(_time_gensim_analogies, path), partial(time_call, compute_accuracy), partial(time_call, run_task)
    (peer_seconds, expected), (seconds, accuracy), (run_seconds, _) = alternate_timers(*timers, round_count=round_count)
    agreement = format_agreement(abs(accuracy - expected), 1e-9, "accuracy")
    workload = f"Read, answer and score 19,544 analogies, {case_name}"
    yield Comparison(workload, "gensim", peer_seconds, seconds, agreement)
    workload = "The same, with intervals and stored results"
    yield Comparison(workload, "gensim, without intervals or storage", peer_seconds, run_seconds)
