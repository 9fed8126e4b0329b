"""Encoding and caching all layers, against the last layer only."""

from collections.abc import Iterator

import evalharness
from benchmarks.common import Comparison, format_agreement, read_column, time_call

_MODEL_NAMES = "minilm", "bert-base"


def benchmark_layers() -> Iterator[Comparison]:
    texts = read_column("nyu-mll/glue", "stsb", "validation", "sentence1")
    for model_name in _MODEL_NAMES:
        models = [evalharness.load(f"{model_name},layer={layer}", device="cpu") for layer in (-1, "all")]
        for model in models:
            model.encode(["Loading is not timed."])
        timings = (time_call(model.engine.embed_texts, texts) for model in models)
        (last_layer_seconds, last_layer), (seconds, all_layers) = timings
        difference = all_layers.vectors[:, -last_layer.vectors.shape[1] :] - last_layer.vectors
        agreement = format_agreement(abs(difference).max(), 1e-5, "last layers")
        workload = f"Encode and cache every layer, {model_name}"
        yield Comparison(workload, "evalharness, last layer only", last_layer_seconds, seconds, agreement)
