"""The summary and JUnit reports of `check`."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.gate.parity import CHECK


def test_regression_fails_and_lists_changed_examples(run_cli, baseline):
    outcome = run_cli(*CHECK, "-m", "parity:encode,wrong=6", "--junit", "junit.xml", "--summary", "summary.md")
    assert outcome.status == 1 and outcome.out == Path("summary.md").read_text("utf-8")
    assert "| 90.0 | 87.0 | -3.0 [-5." in outcome.out and "| 5 | validation 5 1 | yes | yes | no |" in outcome.out
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert "fell by more than 1" in suite.find("testcase[@name='custom/task']/failure").get("message")


def test_stale_report_is_cleared_on_startup_error(run_cli, baseline):
    run_cli(*CHECK, "--junit", "junit.xml")
    shutil.rmtree("custom-data")
    assert "no such dataset" in run_cli(*CHECK, "--junit", "junit.xml").error and not Path("junit.xml").read_text()


@pytest.mark.slow
def test_report_overwrites_only_reports(run_cli, baseline):
    run_cli("run", "-m", "bow", "-t", "custom.yaml")
    commands = [
        [*CHECK, "--junit"],
        [*CHECK, "--summary"],
        *(["report", "--format", name, "--out"] for name in ("md", "html", "csv", "latex", "svg")),
    ]
    for command in commands:
        assert [run_cli(*command, "report").status for _ in range(2)] == [0, 0]
        for protected_path in (baseline, Path("custom.yaml")):
            original_bytes = protected_path.read_bytes()
            assert (
                "would be overwritten" in run_cli(*command, protected_path).error
                and protected_path.read_bytes() == original_bytes
            )
    assert "pass --format" in run_cli("report", "--out", "x.pdf").error


def test_summary_is_appended_to_the_github_step_summary(run_cli, baseline, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    Path("step.md").write_text("## Tests\n")
    outcome = run_cli(*CHECK, "--summary", "step.md")
    assert outcome.status == 0 and Path("step.md").read_text("utf-8") == f"## Tests\n\n{outcome.out}"
