"""Deduplication, caching, retries and output validation, for every capability."""

import json
import sys
import threading
import time
import traceback
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import evalharness
from evalharness.backends.capabilities import AnswerSpan, EmbeddingBatch, GenerationConfig, HeadInfo, Prompt, Response
from evalharness.inference.cache import VectorCache
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.stats import InferenceStats

TEXTS = ["bb", "a", "bb", "ccc"]
PROMPTS = [Prompt("", (), text, [" yes", " no"]) for text in TEXTS]
ROWS = [("question", text) for text in TEXTS]
REQUESTS = {
    "embed_texts": TEXTS,
    "embed_tokens": TEXTS,
    "score_continuations": PROMPTS,
    "generate_texts": PROMPTS,
    "compute_logits": ROWS,
    "find_answer_spans": ROWS,
}


class LengthBackend(evalharness.Backend):
    """Yields outputs in reverse order. After one batch, raises `OutOfMemoryError` above `max_batch_size`."""

    def __init__(self, revision="1", max_batch_size=32):
        super().__init__()
        self.revision, self.max_batch_size, self.request_count = revision, max_batch_size, 0

    def get_revision(self):
        return self.revision

    def compute_batches(self, outputs):
        for index in reversed(range(len(outputs))):
            if self.request_count and self.batch_size > self.max_batch_size:
                raise torch.OutOfMemoryError("CUDA out of memory")
            self.request_count += 1
            yield [index], [outputs[index]]

    def encode_texts(self, texts, role):
        return self.compute_batches([[len(text), role == "query"] for text in texts])

    def encode_tokens(self, texts):
        return self.compute_batches([([[len(text)]], [(0, len(text))]) for text in texts])

    def score_continuations(self, prompts):
        return self.compute_batches([Response([-len(prompt.text) / 10, -np.inf], 2) for prompt in prompts])

    def generate_texts(self, prompts, config):
        return self.compute_batches([f" {prompt.text};{config.max_new_tokens}\nmore" for prompt in prompts])

    def get_head_info(self):
        return HeadInfo("classification", ["no", "yes"])

    def compute_logits(self, rows):
        return self.compute_batches([[0.1, len(text)] for _, text in rows])

    def find_answer_spans(self, rows):
        return self.compute_batches([AnswerSpan(0, len(text), 0.1) for _, text in rows])


def run_method(backend, method_name):
    return getattr(InferenceEngine(backend), method_name)(REQUESTS[method_name])


@pytest.mark.parametrize("method_name", REQUESTS)
def test_requests_are_deduplicated_retried_and_cached(method_name):
    backends = [LengthBackend(None), LengthBackend(None), LengthBackend(max_batch_size=8), LengthBackend()]
    results = [run_method(backend, method_name) for backend in backends]
    assert [backend.request_count for backend in backends] == [3, 3, 3, 0] and backends[2].batch_size == 8
    assert [(result.stats.computed_count, result.stats.cached_count) for result in results[2:]] == [(3, 0), (0, 3)]
    for result in results:
        np.testing.assert_equal(result[:-1], results[0][:-1])


def test_out_of_memory_is_raised_at_the_minimum_batch_size():
    with pytest.raises(torch.OutOfMemoryError):
        run_method(LengthBackend(max_batch_size=0), "embed_texts")


def test_cache_key_covers_role_and_generation_config():
    engine = InferenceEngine(LengthBackend())
    assert [engine.embed_texts(["a"], role).vectors[0, 1] for role in (None, "query")] == [0, 1]
    configs = GenerationConfig(), GenerationConfig(5), GenerationConfig(stop=(";",))
    assert [engine.generate_texts(PROMPTS, config).values[1].value for config in configs] == ["a;32", "a;5", "a"]


def test_rerun_reports_identical_word_counts():
    backend = LengthBackend()
    backend.encode_texts = lambda texts, role: [([0], EmbeddingBatch(np.ones((1, 2)), (), 4, 3))]
    assert [InferenceEngine(backend).embed_texts(["a"]).stats.unknown_word_count for _ in range(2)] == [3, 3]


def test_changed_fingerprint_of_loaded_model_invalidates_cache():
    model = SimpleNamespace(fingerprint=1, encode=lambda texts: [[model.fingerprint]] * len(texts))
    engine = evalharness.load(model).engine
    assert engine.embed_texts(["a"]).vectors[0, 0] == 1
    model.fingerprint = 2
    assert engine.embed_texts(["a"]).vectors[0, 0] == 2


def test_response_rows_of_earlier_releases_are_readable():
    engine = InferenceEngine(LengthBackend())
    for label, row in {"likelihoods": [1, 1, -2, -3], "replies": [0, 0, *b"ok"]}.items():
        with closing(VectorCache(f"{engine.fingerprint}-{label}")) as cache:
            assert not list(cache.find_rows(["absent"]))
            cache.add_rows([(json.dumps(PROMPTS[0]), np.array(row), False)])
    np.testing.assert_equal(engine.score_continuations(PROMPTS[:1]).values, [Response([-2, -3], 1, True)])
    assert engine.generate_texts(PROMPTS[:1]).values == [Response("ok")]


@pytest.mark.parametrize(
    ("method_name", "batches", "message"),
    [
        ("embed_texts", None, r"should yield \(indices, outputs\)"),
        ("embed_texts", np.ones((3, 2)), r"should yield \(indices, outputs\)"),
        ("embed_texts", [([0], [[1]])], "no output for 2 of 3"),
        ("embed_texts", [([0, 0], [[1], [1]])], "two outputs"),
        ("embed_texts", [([-1], [[1]])], "outside 0 to 2"),
        ("embed_texts", [([0, 1], [[1]])], r"shape \(2, dim\)"),
        ("embed_texts", [([0], [[1]]), ([1], [[1, 2]])], "size 1, then dense vectors of size 2"),
        ("embed_tokens", [([0], [([[1]], [])])], r"shape \(0, dim\)"),
        ("score_continuations", [([0], [[-1]])], "2 scores"),
        ("score_continuations", [([0], [[-1, np.nan]])], "NaN"),
        ("score_continuations", [([0], [[-1, np.inf]])], "infinity"),
        ("generate_texts", [([0], [None])], "a string per prompt"),
        ("generate_texts", [([0], "a")], "list of 1 outputs"),
        ("compute_logits", [([0], [[1, 2, 3]])], "2 logits"),
        ("find_answer_spans", [([0], [(0, 1, np.nan)])], "NaN"),
    ],
)
def test_invalid_output_raises_input_error(method_name, batches, message):
    backend = LengthBackend()
    backend.compute_batches = lambda outputs: batches
    with pytest.raises(evalharness.InputError, match=f"^LengthBackend.*{message}"):
        run_method(backend, method_name)


def test_training_stats_keep_only_costs_and_truncations():
    stats = InferenceStats(1, 2, 3.0, text_count=4, truncated_count=5, word_count=6)
    assert stats.as_training() + stats == InferenceStats(2, 4, 6.0, 4, 5, train_truncated_count=5, word_count=6)


def count_package_frames():
    """Count the calling thread's frames and, in a worker thread, also those of the main thread."""
    frames, package_directory = sys._current_frames(), str(Path(evalharness.__file__).parent)
    thread_ids = {threading.get_ident(), threading.main_thread().ident}
    stacks = [traceback.walk_stack(frames[thread_id]) for thread_id in thread_ids]
    return sum(frame.f_code.co_filename.startswith(package_directory) for stack in stacks for frame, _ in stack)


@pytest.mark.parametrize("method_name", ["embed_texts", "score_continuations"])
def test_transformer_call_depth_is_at_most_five(build_tiny_model, monkeypatch, method_name):
    method = getattr(evalharness.load(build_tiny_model("gpt2", "AutoModelForCausalLM")).engine, method_name)
    method(REQUESTS[method_name][:1])  # loads the model and detects its prefix-cache mode
    forward, depths = transformers.GPT2Model.forward, []

    def record_depth(*arguments, **keywords):
        time.sleep(0.05)  # until the main thread waits for this batch
        depths.append(count_package_frames())
        return forward(*arguments, **keywords)

    monkeypatch.setattr(transformers.GPT2Model, "forward", record_depth)
    method(REQUESTS[method_name][:2])
    assert 0 < max(depths) <= 5


def test_python_model_call_depth_is_at_most_five():
    engine = evalharness.load(lambda texts: [[count_package_frames()]] * len(texts)).engine
    assert 0 < engine.embed_texts(TEXTS).vectors.max() <= 5


def test_dir_lists_the_public_names():
    assert [name for name in dir(evalharness) if not name.startswith("__")] == sorted(evalharness.__all__)
    assert all(hasattr(evalharness, name) for name in evalharness.__all__)
