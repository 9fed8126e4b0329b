"""Every inference path has at most five frames of this package between the engine's caller and a forward pass."""

import sys
import threading
import time
import traceback
from pathlib import Path

import pytest
import torch

import evalharness
from evalharness.backends.capabilities import GenerationConfig
from tests.backends.transformers.reference import PROMPTS, TEXTS

MAX_CALL_DEPTH = 5
GENERATION_ARGUMENTS = PROMPTS[:1], GenerationConfig(max_new_tokens=2)


def count_package_frames():
    """Count the calling thread's frames and, in a worker thread, also those of the main thread."""
    frames, package_directory = sys._current_frames(), str(Path(evalharness.__file__).parent)
    thread_ids = {threading.get_ident(), threading.main_thread().ident}
    stacks = [traceback.walk_stack(frames[thread_id]) for thread_id in thread_ids]
    return sum(frame.f_code.co_filename.startswith(package_directory) for stack in stacks for frame, _ in stack)


def measure_call_depth(model, method_name, arguments):
    engine, depths = evalharness.load(model).engine, []
    engine.uses_cache = False
    getattr(engine, method_name)(*arguments)  # loads the model and detects its prefix-cache mode

    def record_depth(module, inputs):
        if isinstance(module, torch.nn.Embedding):  # sentence-transformers calls `forward` directly, without hooks
            time.sleep(0.02)  # until the main thread waits for this batch
            depths.append(count_package_frames())

    with torch.nn.modules.module.register_module_forward_pre_hook(record_depth):
        getattr(engine, method_name)(*arguments)
    return max(depths)


@pytest.mark.parametrize(
    ("family", "auto_class", "settings", "method_name", "arguments"),
    [
        ("t5", "AutoModelForSeq2SeqLM", "", "score_continuations", [PROMPTS[:1]]),
        ("t5", "AutoModelForSeq2SeqLM", "", "generate_texts", GENERATION_ARGUMENTS),
        ("gpt2", "AutoModelForCausalLM", "", "generate_texts", GENERATION_ARGUMENTS),
        ("bert", "AutoModelForSequenceClassification", "", "compute_logits", [[TEXTS[:2]]]),
        ("bert", "AutoModelForQuestionAnswering", "", "find_answer_spans", [[TEXTS[:2]]]),
        ("bert", "AutoModel", "", "embed_tokens", [TEXTS[:1]]),
        ("bert", "AutoModel", ",chunks=true,max_length=6", "embed_texts", [TEXTS[:1]]),
    ],
)
def test_call_depth_is_at_most_five(build_tiny_model, family, auto_class, settings, method_name, arguments):
    model = f"{build_tiny_model(family, auto_class)}{settings}"
    assert 0 < measure_call_depth(model, method_name, arguments) <= MAX_CALL_DEPTH


@pytest.mark.slow
@pytest.mark.parametrize("method_name", ["embed_texts", "embed_tokens"])
def test_pipeline_call_depth_is_at_most_five(build_tiny_model, method_name):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    modules = [Transformer(str(build_tiny_model("bert"))), Pooling(32, "weightedmean")]
    SentenceTransformer(modules=modules, device="cpu").save("repository", create_model_card=False)
    assert evalharness.load("repository").settings["pooling"] == "as declared"
    assert 0 < measure_call_depth("repository", method_name, [TEXTS[:1]]) <= MAX_CALL_DEPTH
