"""Code that runs only with a GPU, tested without one. A meta tensor raises an error if the host reads its values."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import evalharness
from evalharness.backends import devices
from evalharness.backends.capabilities import GenerationConfig
from evalharness.backends.finetuning import TrainingSet
from evalharness.backends.transformers import causal, model_runner, packed_attention, training_data
from tests.backends.transformers import reference
from tests.backends.transformers.test_batching import load_uncached
from tests.backends.transformers.test_layouts import PROMPTS, TEXTS


def move_to_meta_device(runner):
    runner.model.to("meta")
    runner.device, runner.limits = runner.model.device, runner.limits._replace(max_tokens=100)


@pytest.mark.parametrize(
    ("family", "auto_class", "model_type", "method_name", "arguments", "expected_counts"),
    [
        ("roberta", "AutoModel", "encoder", "embed_texts", [TEXTS], (1, 0)),
        ("bert", "AutoModelForSequenceClassification", "classifier", "compute_logits", [list(zip(TEXTS))], (1, 0)),
        ("mistral", "AutoModelForCausalLM", "language model", "score_continuations", [PROMPTS], (1, 0)),
        (
            "llama",
            "AutoModelForCausalLM",
            "language model",
            "generate_texts",
            [PROMPTS, GenerationConfig(16, ())],
            (0, 2),
        ),
    ],
)
def test_host_reads_outputs_only_by_chunk(
    build_tiny_model, monkeypatch, family, auto_class, model_type, method_name, arguments, expected_counts
):
    engine, runner = load_uncached(build_tiny_model(family, auto_class), model_type)
    getattr(engine, method_name)(*arguments)  # verifies the layout
    move_to_meta_device(runner)
    output_streams, token_reads = [], []

    def create_host_arrays(outputs):
        output_streams.append(outputs)
        return ((key, np.full(tensor.shape, -1, np.float32)) for key, tensor in outputs)

    def read_token_ids(tensor):
        token_reads.append(tensor)
        return np.full(tensor.shape, 7).tolist()

    for module in (model_runner, causal):
        monkeypatch.setattr(module, "copy_to_host", create_host_arrays)
    monkeypatch.setattr(torch.Tensor, "tolist", read_token_ids)
    getattr(engine, method_name)(*arguments)
    assert (len(output_streams), len(token_reads)) == expected_counts


@pytest.mark.parametrize(
    ("head_type", "model_type", "labels", "choice_count", "target"),
    [
        ("classification", "classifier", ["no", "yes"], 1, 1),
        ("regression", "classifier", ["grade"], 1, 0.5),
        ("multiple_choice", "classifier", ["choice"], 2, [False, True]),
        ("question_answering", "reader", ["start", "end"], 1, (0, 1)),
    ],
)
def test_training_loss_needs_no_host_read(build_tiny_model, head_type, model_type, labels, choice_count, target):
    runner = evalharness.load(build_tiny_model("bert"), device="cpu").engine.backend.load_with_new_head(
        model_type, labels
    )
    rows = [[("Who?", text)] * choice_count for text in TEXTS]
    examples = training_data.build_examples(runner, TrainingSet(head_type, labels, rows, [target] * len(rows)))
    move_to_meta_device(runner)
    training_data.compute_total_loss(runner, head_type, examples).backward()
    assert runner.model.get_input_embeddings().weight.grad.is_meta


def test_host_waits_for_chunk_after_queueing_next_chunk(monkeypatch):
    queued_indices, wait_points = [], []

    def record_event():
        recorded_count = len(queued_indices)
        return SimpleNamespace(synchronize=lambda: wait_points.append((recorded_count, len(queued_indices))))

    def queue_output(index):
        queued_indices.append(index)
        return index, SimpleNamespace(is_cuda=True, device=0, to=lambda device, non_blocking: torch.tensor(index))

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(record_event=record_event))
    for expected_index, (index, array) in zip(
        range(20), devices.copy_to_host(map(queue_output, range(20))), strict=True
    ):
        assert expected_index == index == array < wait_points[-1][0]
    assert wait_points == [(8, 16), (16, 20), (20, 20)]


@pytest.mark.parametrize("family", ["bert", "qwen3"])
def test_flash_attention_receives_each_input_as_one_segment(build_tiny_model, monkeypatch, family):
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    segment_counts = []

    def compute_segment_attention(
        query, key, value, boundaries, key_boundaries, max_length, max_key_length, scale, window_size
    ):
        assert boundaries.dtype == torch.int32 and boundaries.diff().max() == max_length == max_key_length
        segment_counts.append(len(boundaries) - 1)
        segments = zip(
            *(tensor.transpose(0, 1).split(boundaries.diff().tolist(), 1) for tensor in (query, key, value)),
            strict=True,
        )
        options = {"scale": scale, "is_causal": window_size == (-1, 0)}
        return torch.cat(
            [torch.nn.functional.scaled_dot_product_attention(*tensors, **options) for tensors in segments], 1
        ).transpose(0, 1)

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", compute_segment_attention)
    for module in (packed_attention, model_runner):
        monkeypatch.setattr(module, "supports_varlen", lambda *arguments: True)
    vectors = evalharness.load(directory := build_tiny_model(family), device="cpu").encode(TEXTS)
    reference.assert_close(vectors, reference.compute_reference_means(directory, TEXTS))
    assert segment_counts[-1] == len(TEXTS)
