"""The benchmarks' offline path, with tiny random-weight models. No test asserts a time."""

import json
import random
from operator import call

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import benchmarks.__main__ as command
from benchmarks import models
from benchmarks.common import DISAGREEMENT_MARKER
from benchmarks.encoding import benchmark_encoding
from benchmarks.generation import benchmark_generation
from benchmarks.operation_counts import count_decoder_operations
from benchmarks.options import OPTIONS_VARIABLE, Options, get_options
from evalharness.plugins import InferenceEngine
from tests import tiny_hub


@pytest.fixture(scope="module")
def benchmark_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("benchmarks"), random.Random(0)
    for name, config, splits, columns in (
        ("nyu-mll/glue", "qqp", ["train"], ["question1", "question2"]),
        ("aps/super_glue", "boolq", ["train", "validation"], ["passage"]),
        ("facebook/xnli", "en", ["test"], ["premise", "hypothesis"]),
        ("openai/gsm8k", "main", ["train", "test"], ["question", "answer"]),
    ):
        rows = {
            column: [" ".join(rng.choices(tiny_hub.WORDS, k=rng.randint(3, 20))) for _ in range(20)]
            for column in columns
        }
        tiny_hub.write_dataset(directory / "data" / name, {config: dict.fromkeys(splits, rows)})
    return directory


@pytest.fixture(autouse=True)
def use_tiny_models(isolate_environment, benchmark_directory, monkeypatch):
    options = Options(models="tiny", model_directory=str(benchmark_directory / "models"))
    monkeypatch.setenv(OPTIONS_VARIABLE, json.dumps(options._asdict()))
    monkeypatch.setenv("EVALHARNESS_DATA", str(benchmark_directory / "data"))
    monkeypatch.setattr("benchmarks.hardware._MATRIX_SIZES", {"cpu": 64})
    for module in (models, command):  # a subprocess would import torch again
        monkeypatch.setattr(module, "call_in_subprocess", call)


def test_random_weight_models_agree_with_their_peers():
    *encodings, generation = *benchmark_encoding(), *benchmark_generation()
    assert [row.agreement.split()[0] for row in encodings] == ["vectors"] * 3
    assert not any(DISAGREEMENT_MARKER in row.agreement for row in encodings)
    assert generation.agreement == "4 of 4 outputs identical"


def test_wrong_generation_is_marked(monkeypatch):
    def generate_without_shots(engine, prompts, config):
        return generate_texts(engine, [prompt._replace(shots=()) for prompt in prompts], config)

    generate_texts = InferenceEngine.generate_texts
    monkeypatch.setattr(InferenceEngine, "generate_texts", generate_without_shots)
    [generation] = benchmark_generation()
    assert DISAGREEMENT_MARKER in generation.agreement


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_model_and_tokenizer_are_deterministic(family, tmp_path):
    for name in ("first", "second"):
        models.save_config_model(family, get_options(), tmp_path / name)
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes(), path.name


def test_operation_count_matches_torch_and_counts_a_prefix_once():
    source = models.prepare_decoder()
    model = transformers.AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.tensor([[1, 2, 3, 4]]), logits_to_keep=1)
    # Eager attention also multiplies the 6 masked pairs.
    masked_count = 4 * model.config.num_hidden_layers * model.config.hidden_size * 6
    expected = counter.get_total_flops() - masked_count
    assert count_decoder_operations(source, [[1, 2, 3, 4], [1, 2]], 1) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_absent_peer_keeps_other_rows_and_other_options_write_no_table(tmp_path, monkeypatch, capfd):
    document = "<!-- large-probe -->\n<!-- end -->\n"
    monkeypatch.setattr(command, "DOCUMENT_PATH", tmp_path / "performance.md")
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    command.DOCUMENT_PATH.write_text(document)
    with pytest.raises(SystemExit, match=r"^failed: mmlu$"):
        command.main(["--models", "tiny", "mmlu", "large-probe"])
    stdout, stderr = capfd.readouterr()
    assert stderr.count("mmlu: the peer lm-eval is not installed") == 1 and "Traceback" not in stderr
    assert stdout.count("Measured on ") == 2 and "| 600 | " in stdout
    assert command.DOCUMENT_PATH.read_text() == document


@pytest.mark.parametrize(("argv", "is_written"), [([], True), (["--device", "cuda"], False), (["--limit", "9"], False)])
def test_only_default_options_write_a_table(argv, is_written, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "DOCUMENT_PATH", tmp_path / "performance.md")
    monkeypatch.setattr(command, "describe_device", str)
    monkeypatch.setattr(command, "_run_benchmark", lambda *arguments: "| row |\n")
    command.DOCUMENT_PATH.write_text("<!-- large-probe -->\n<!-- end -->\n")
    command.main(["large-probe", *argv])
    assert command.DOCUMENT_PATH.read_text().endswith("| row |\n<!-- end -->\n") == is_written
