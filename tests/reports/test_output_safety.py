"""No command replaces a file that it did not write, and user text is escaped."""

import csv
import gc
import os
import weakref
from pathlib import Path

import numpy as np
import pytest

import evalharness
from tests.helpers import run_quietly

COMMANDS = {
    "out/leaderboard.md": "run -m bow -t starter/lee --out out",
    "out/vectors.npy": "encode bow corpus.txt --out out/vectors.npy",
    "out/vectors.npz": "encode bow corpus.txt --out out/vectors.npz",
    "out/model.npz": "train tfidf corpus.txt --out out/model.npz",
    "out/model.npz.json": "train tfidf corpus.txt --out out/model.npz",
    "out/baseline.json": "check --baseline out/baseline.json --update -m bow -t starter/lee",
}


@pytest.fixture(autouse=True)
def write_corpus():
    Path("corpus.txt").write_text("one two\ntwo three\n")


@pytest.mark.parametrize("path", COMMANDS)
def test_command_replaces_only_its_previous_output(run_cli, path):
    assert [run_cli(*COMMANDS[path].split()).status for _ in range(2)] == [0, 0]
    Path(path).write_text("# Leaderboard\n\nWritten by hand.")
    assert Path(path).stem.partition(".")[0] in run_cli(*COMMANDS[path].split()).error
    assert Path(path).read_text() == "# Leaderboard\n\nWritten by hand."


def test_encode_does_not_replace_its_model(run_cli):
    run_cli("train", "tfidf", "corpus.txt", "--out", "topics.npz")
    content = Path("topics.npz").read_bytes()
    assert "would be overwritten" in run_cli("encode", "topics.npz", "corpus.txt", "--out", "topics.npz").error
    assert Path("topics.npz").read_bytes() == content


def test_report_preserves_symlink_and_rejects_fifo(run_cli):
    run_quietly("bow", "starter/lee")
    Path("link.md").symlink_to("target.md")
    os.mkfifo("pipe.md")
    assert run_cli("report", "--out", "link.md").status == 0 and Path("link.md").is_symlink()
    assert Path("target.md").read_text().startswith("# Leaderboard")
    assert "not a regular file" in run_cli("report", "--out", "pipe.md").error and Path("pipe.md").is_fifo()


def encode_or_fail(texts, fail=False):
    if fail:
        raise ValueError("\x1b[2J")
    return [[len(text)] for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize("control_sequence", ["\x1b[31m", "\x9b31m", "\u202e"])
def test_control_characters_are_escaped_in_every_output(run_cli, control_sequence):
    with Path("data.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [
            [f"{'ab'[row % 2]} {control_sequence}{row:02}", f"{control_sequence}{'ab'[row % 2]}"] for row in range(40)
        ]
        csv.writer(file).writerows([["text", "label"], *rows])
    model = "tests.reports.test_output_safety:encode_or_fail"
    cli_results = [
        run_cli(
            "run",
            "-m",
            f"bow,name={control_sequence}x",
            "-m",
            f"{model},name=weak",
            "-m",
            f"{model},fail=1",
            "-t",
            "data.csv",
        ),
        run_cli("compare", "results", f"{control_sequence}x", "weak"),
        run_cli("check", "--baseline", "baseline.json", "--update", "-m", "bow", "-t", "data.csv"),
        run_cli("check", "--baseline", "baseline.json", "-m", model, "--junit", "junit.xml"),
        run_cli("run", "-m", "bow", "-t", "data.csv", "--label-map", "absent:a"),
        *(run_cli("report", "--format", name) for name in ("md", "html", "csv", "latex", "svg")),
    ]
    assert [cli_result.status for cli_result in cli_results] == [1, 0, 0, 1, 2, 0, 0, 0, 0, 0]
    assert control_sequence[0].encode("unicode_escape").decode() in cli_results[1].out
    outputs = [cli_result.out + cli_result.err for cli_result in cli_results]
    outputs += [Path(name).read_text("utf-8") for name in ("junit.xml", "results/leaderboard.md")]
    assert not [output for output in outputs if control_sequence[0] in output or "\x1b" in output]


class TrackedModel:
    instances: list = []  # noqa: RUF012

    def __init__(self, index, failing_call=0):
        self.was_only_instance = all(reference() is None for reference in self.instances)
        self.instances.append(weakref.ref(self))
        self.remaining_calls = failing_call

    def encode(self, texts):
        assert self.was_only_instance, "an earlier model is still in memory"
        self.remaining_calls -= 1
        if not self.remaining_calls:
            raise ValueError("injected failure")
        return [[len(text), text.count("d")] for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "options"), [("", {"shortcuts": True}), (",failing_call=3", {})])
def test_one_model_is_in_memory_at_a_time(dataset_directory, setting, options):
    TrackedModel.instances.clear()
    models = [f"tests.reports.test_output_safety:TrackedModel,index={index}{setting}" for index in range(2)]
    gc.disable()
    try:
        results = run_quietly(models, "glue/rte", data_dir=dataset_directory, **options)
    finally:
        gc.enable()
    assert [result.reason for result in results] == ["ValueError: injected failure" if setting else None] * 2


def test_run_applies_its_options_to_a_loaded_model(build_tiny_model):
    batch_sizes = []

    def encode(texts):
        batch_sizes.append(len(texts))
        return np.ones((len(texts), 2))

    [function_result] = run_quietly(evalharness.load(encode), "starter/lee", batch_size=7)
    assert max(batch_sizes) == function_result.provenance.batch_size == 7
    [loaded_result], [path_result] = (
        run_quietly([model], "starter/lee", dtype="bfloat16", out=output_directory)
        for model, output_directory in (
            (evalharness.load(build_tiny_model("bert")), "first"),
            (build_tiny_model("bert"), "second"),
        )
    )
    assert loaded_result.provenance.settings["dtype"] == "bfloat16" and loaded_result.score == path_result.score
    assert (
        "no xpu device"
        in run_quietly(evalharness.load(build_tiny_model("bert")), "starter/lee", device="xpu")[0].reason
    )
