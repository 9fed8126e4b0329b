"""Encoding with a transformer, against sentence-transformers. Loading is not timed."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

import evalharness
from benchmarks.batch_search import find_best_batch_size
from benchmarks.common import Comparison, format_agreement, read_column, time_alternating
from benchmarks.hardware import format_peak_share
from benchmarks.models import prepare_encoder
from benchmarks.operation_counts import count_encoder_operations
from benchmarks.options import Sizes, get_options

_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.05}  # of a vector's error, relative to its norm
_SEARCH_BLOCK_COUNT = 3


def _sample_distinct(texts: list[str], text_count: int) -> list[str]:
    distinct_texts = list(dict.fromkeys(filter(None, texts)))
    return random.Random(0).sample(distinct_texts, min(text_count, len(distinct_texts)))


def _iterate_workloads(sizes: Sizes) -> Iterator[tuple[str, list[str]]]:
    questions = [
        text for name in ("question1", "question2") for text in read_column("nyu-mll/glue", "qqp", "train", name)
    ]
    sentences = _sample_distinct(questions, sizes.sentence_count)
    yield f"{len(sentences):,} distinct QQP sentences", sentences
    splits = (read_column("aps/super_glue", "boolq", split, "passage") for split in ("train", "validation"))
    passages = _sample_distinct([text for split in splits for text in split], sizes.passage_count)
    yield f"{len(passages):,} distinct BoolQ passages", passages
    premises, hypotheses = (
        read_column("facebook/xnli", "en", "test", name)[: sizes.pair_count] for name in ("premise", "hypothesis")
    )
    yield f"{len(premises):,} English XNLI test pairs", premises + hypotheses


def benchmark_encoding() -> Iterator[Comparison]:
    options, source = get_options(), prepare_encoder()
    peer_model = SentenceTransformer(source, device=options.device, model_kwargs={"dtype": options.dtype})
    model = evalharness.load(source, device=options.device, dtype=options.dtype)
    model.encode(["Loading is not timed."])

    def encode_with_peer(texts: list[str], batch_size: int) -> np.ndarray:
        return peer_model.encode(texts, batch_size=batch_size, show_progress_bar=False)

    sizes = options.sizes
    for description, texts in _iterate_workloads(sizes):
        batch_size = find_best_batch_size(encode_with_peer, texts, sizes.encoding_batch_sizes, _SEARCH_BLOCK_COUNT)
        (peer_seconds, expected), (seconds, vectors) = time_alternating(
            partial(encode_with_peer, texts, batch_size), partial(model.encode, texts), round_count=sizes.round_count
        )
        errors = np.linalg.norm(vectors - expected, axis=1) / np.linalg.norm(expected, axis=1)
        sequences = peer_model.tokenizer(list(set(texts)), truncation=True, max_length=peer_model.max_seq_length)
        yield Comparison(
            f"Encode {description}, {Path(source).name}",
            f"sentence-transformers, best batch size ({batch_size})",
            peer_seconds,
            seconds,
            format_agreement(errors.max(), _TOLERANCES[options.dtype], "vectors"),
            format_peak_share(count_encoder_operations(source, sequences.input_ids), seconds),
        )
