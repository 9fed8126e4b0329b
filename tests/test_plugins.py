"""The package in docs/architecture.md is installed, and its kind, back end and metric work in every command."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from uv import find_uv_bin

from tests.helpers import ROOT_DIRECTORY
from tests.table_helpers import write_csv

pytestmark = pytest.mark.slow
ROW_COUNT, MEMORIZED_COUNT = 40, 10
LOW_LOSS_MODEL, HIGH_LOSS_MODEL = "bigram:good.txt", "bigram:bad.txt"
TASK_OPTIONS = ["-t", "endings.csv", "--kind", "completion"]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("plugin"), tmp_path_factory.mktemp("site")
    (source / "completion_plugin").mkdir()
    (source / "completion_plugin/__init__.py").touch()
    for token in MarkdownIt().parse((ROOT_DIRECTORY / "docs/architecture.md").read_text("utf-8")):
        if token.info in ("toml", "python"):
            name = "pyproject.toml" if token.info == "toml" else re.match(r"# (\S+)", token.content)[1]
            (source / name).write_text(token.content)
    options = ["--offline", "--no-cache", "--no-build-isolation", "--python", sys.executable, "--target", target]
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", *options, source], check=True)
    return target


@pytest.fixture
def run_command(site_directory):
    """Write the data, and return a function that runs the CLI with the plug-in installed."""
    rows = [(f"start{index}", f"middle{index} end{index}") for index in range(ROW_COUNT)]
    write_csv(["text", "label"], rows, "endings.csv")
    Path("good.txt").write_text(" ".join(map(" ".join, rows)))
    # `BAD_MODEL` mispredicts the last word of every row after the first `MEMORIZED_COUNT`.
    high_loss_rows = [
        *rows[:MEMORIZED_COUNT],
        *((text, label.replace("end", "other")) for text, label in rows[MEMORIZED_COUNT:]),
    ]
    Path("bad.txt").write_text(" ".join(map(" ".join, high_loss_rows)))

    def run_process(*arguments, expected_status=0, python_path=site_directory):
        command = [sys.executable, *(arguments if arguments[0] == "-c" else ["-m", "evalharness", *arguments])]
        process = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(python_path)}, capture_output=True, text=True
        )
        assert process.returncode == expected_status, process.stderr
        return process.stdout if expected_status < 2 else process.stderr

    return run_process


def test_run_report_and_compare_prefer_the_lower_score(run_command):
    high_loss_result, low_loss_result = json.loads(
        run_command("run", "-m", HIGH_LOSS_MODEL, "-m", LOW_LOSS_MODEL, *TASK_OPTIONS, "--json")
    )
    assert (high_loss_result["score"], low_loss_result["score"]) == (1 - MEMORIZED_COUNT / ROW_COUNT, 0)
    assert (
        high_loss_result["interval"][0] < high_loss_result["score"] < high_loss_result["interval"][1]
        and high_loss_result["protocol"] == "generate"
    )

    report = run_command("report")
    first_row, second_row = (line for line in report.splitlines() if "| generate |" in line)
    assert "good" in first_row and "**0" in first_row and "**" not in second_row and " 0.75" in second_row
    csv_rows = csv.DictReader(io.StringIO(run_command("report", "--format", "csv")))
    assert {row["value"] for row in csv_rows if row["metric"] == "word_errors"} == {"0.0", "0.75"}
    assert "<svg" in run_command("report", "--format", "html")

    comparison = run_command("compare", "results", HIGH_LOSS_MODEL, LOW_LOSS_MODEL)
    assert re.search(r"\| label[^|]*\| bigram\\?:good", comparison), comparison
    [[task]] = (
        suite["tasks"]
        for suite in json.loads(run_command("compare", "results", HIGH_LOSS_MODEL, LOW_LOSS_MODEL, "--json"))
    )
    assert [diff["first_is_better"] for diff in task["flips"]] == [False] * (ROW_COUNT - MEMORIZED_COUNT)

    # Without the plug-in, the results keep their direction.
    assert run_command("report", python_path="") == report
    assert re.search(
        r"\| label[^|]*\| bigram\\?:good",
        run_command("compare", "results", HIGH_LOSS_MODEL, LOW_LOSS_MODEL, python_path=""),
    )


def test_check_fails_when_the_score_rises(run_command):
    update = ["check", "--baseline", "good.json", "--update", "-m", LOW_LOSS_MODEL, *TASK_OPTIONS]
    assert "add --tolerance endings/label=VALUE" in run_command(*update, expected_status=2)
    run_command(*update, "--tolerance", "0.5")
    run_command("check", "--baseline", "good.json")
    assert "30 example(s) regressed" in run_command(
        "check", "--baseline", "good.json", "-m", HIGH_LOSS_MODEL, expected_status=1
    )
    run_command("check", "--baseline", "good.json", "-m", HIGH_LOSS_MODEL, "--tolerance", "0.8")
    run_command("check", "--baseline", "bad.json", "--update", "-m", HIGH_LOSS_MODEL, *TASK_OPTIONS, "--tolerance", "0")
    run_command("check", "--baseline", "bad.json", "-m", LOW_LOSS_MODEL)


def test_plugins_combine_with_builtin_kinds_and_back_ends(run_command, build_tiny_model):
    rows = [(f"start{index}", f"middle{index}", f"middle{index + 1}", "A") for index in range(ROW_COUNT)]
    write_csv(["question", "A", "B", "answer"], rows, "quiz.csv")
    Path("suite.yaml").write_text(
        "tasks:\n  endings: {kind: completion, dataset: ./endings.csv, texts: text, max_tokens: 1}\n"
        "  quiz: {kind: choice, dataset: ./quiz.csv, texts: question, choices: [A, B], label: answer,\n"
        "    metrics: accuracy, protocols: prompt, prompt: {question: '{question}'}}\n"
    )
    models = [LOW_LOSS_MODEL, "tfidf", str(build_tiny_model("gpt2", "AutoModelForCausalLM"))]
    results = json.loads(run_command("run", *(f"--model={model}" for model in models), "-t", "suite.yaml", "--json"))
    assert [result["score"] for result in results[:4]] == [1, 1, None, None]
    assert results[2]["status"] == "not_applicable" and results[4]["score"] >= 2
    run_command("-c", f"import evalharness; evalharness.check_adapter('{LOW_LOSS_MODEL}')")


@pytest.mark.parametrize(
    ("module", "old_text", "new_text", "expected_score"),
    [
        ("metric", "return sum(", "return 1 + sum(", 1),
        ("kind", "max_tokens: int = 2", "max_tokens: int = 1", 1),
        ("backend", "words[1:]", "words[2:]", 2),
    ],
)
def test_changed_plugin_code_invalidates_results(
    run_command, site_directory, module, old_text, new_text, expected_score
):
    shutil.copytree(site_directory, "site", ignore=shutil.ignore_patterns("__pycache__"))
    arguments = ["run", "-m", LOW_LOSS_MODEL, *TASK_OPTIONS, "--json"]
    first_result, rerun_result = (json.loads(run_command(*arguments, python_path="site"))[0] for _ in range(2))
    assert first_result["score"] == 0 and rerun_result["provenance"] == first_result["provenance"]
    path = Path(f"site/completion_plugin/{module}.py")
    path.write_text(path.read_text().replace(old_text, new_text) + "\n")
    assert json.loads(run_command(*arguments, python_path="site"))[0]["score"] == expected_score


def test_documented_evaluator_is_cross_validated(run_command, site_directory):
    shutil.copytree(site_directory, "site")
    path = Path("site/completion_plugin/kind.py")
    source = path.read_text().replace("GenerationEvaluator()", "NeighborEvaluator()")
    path.write_text(f"from completion_plugin.neighbor import NeighborEvaluator\n{source}")
    [result] = json.loads(run_command("run", "-m", "tfidf", *TASK_OPTIONS, "--json", python_path="site"))
    assert result["score"] == 2  # each ending is unique, so no other row has either of its words


def test_missing_or_broken_plugin_reports_one_error(run_command, site_directory):
    arguments = ["run", "-m", "tfidf", *TASK_OPTIONS]
    assert "unknown kind 'completion'" in run_command(*arguments, python_path="", expected_status=2)
    shutil.copytree(site_directory, "site")
    Path("site/completion_plugin/metric.py").write_text("import absent_library")
    [message] = run_command(*arguments, python_path="site", expected_status=2).splitlines()
    assert "task kind 'completion'" in message and "absent_library" in message
