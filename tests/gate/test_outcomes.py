"""The outcome of `check` when a model or task changes or fails."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import evalharness
from tests import tiny_hub
from tests.gate.parity import CHECK, write_parity_task
from tests.helpers import write_vectors


@pytest.mark.slow
def test_changed_vectors_are_detected(run_cli, dataset_directory):
    data_options = ["--data-dir", dataset_directory]
    run_cli(
        *CHECK, "--update", "-m", write_vectors(), "-t", "glue/sst2", "-t", "glue/stsb", "-t", "squad/v2", *data_options
    )
    assert run_cli(*CHECK, *data_options).status == 0
    write_vectors(words=tiny_hub.NOUNS)
    outcome = run_cli(*CHECK, *data_options)
    assert outcome.status == 1 and "the weights differ" in outcome.out and "failed: 3 of 3" in outcome.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change_task", "message"),
    [
        (lambda: write_parity_task(labels=(1, 0)), "examples and training data changed"),
        (lambda: write_parity_task(version=2), "version changed"),
        (lambda: write_parity_task(metrics="f1"), "metrics changed"),
        (
            lambda: Path("custom.yaml").write_text(Path("custom.yaml").read_text().replace(" task:", " renamed:")),
            "missing from the run",
        ),
    ],
)
def test_changed_or_missing_task_fails(run_cli, baseline, change_task, message):
    change_task()
    outcome = run_cli(*CHECK, "--tolerance", "100")
    assert outcome.status == 1 and message in outcome.out


def test_failed_task_fails_check_and_update(run_cli, baseline):
    original_bytes = baseline.read_bytes()
    Path("broken.py").write_text("def encode(texts): raise OSError('<tag> and \\x1b escape')")
    assert run_cli(*CHECK, "-m", "broken:encode", "--junit", "junit.xml").status == 1
    assert "<tag> and" in ElementTree.parse("junit.xml").find(".//error").get("message")
    assert run_cli(*CHECK, "--update", "-m", "broken:encode").status == 1 and baseline.read_bytes() == original_bytes


def test_inapplicable_task_is_skipped_only_if_baseline_has_no_score(run_cli):
    run_cli(*CHECK, "--update", "-m", "bow", "-t", "starter/lee", "-t", "starter/wordsim353")
    assert [check_result.outcome for check_result in evalharness.check("baseline.json")] == ["passed", "skipped"]
    run_cli(*CHECK, "--update", "-m", write_vectors())
    assert evalharness.check("baseline.json", ["bow"])[1].outcome == "invalid"


@pytest.mark.parametrize(("code", "status"), [("def encode(texts): raise SystemExit", 1), ("raise SystemExit(0)", 2)])
def test_system_exit_in_model_fails(run_cli, baseline, code, status):
    Path(f"exiting{status}.py").write_text(code)
    assert run_cli(*CHECK, "-m", f"exiting{status}:encode").status == status


@pytest.mark.slow
def test_changed_model_with_a_fixed_fingerprint_is_recomputed(run_cli):
    source = """
from pathlib import Path

class Model:
    fingerprint = "v1"

    def encode(self, texts):
        is_broken = Path("broken").exists()
        return [[text.endswith("1") and not is_broken] for text in texts]
"""
    Path("fixed.py").write_text(source)
    assert run_cli("run", "-m", "fixed:Model", "-t", write_parity_task()).status == 0
    assert run_cli(*CHECK, "--update", "-m", "fixed:Model", "-t", "custom.yaml").status == 0
    Path("broken").touch()
    [check_result] = evalharness.check("baseline.json")
    assert (check_result.outcome, check_result.baseline, check_result.score) == ("fell", 1, 0.5)
