"""Tolerances determine whether a regression fails."""

import pytest

from tests.gate.parity import CHECK


@pytest.mark.parametrize(
    ("settings", "options", "expected_status"),
    [
        ("wrong=2", "", 0),
        ("wrong=3", "", 1),
        ("right=20", "", 0),
        ("wrong=6", "--tolerance 3", 0),
        ("wrong=6", "--tolerance custom/task=3", 0),
        ("wrong=6", "--tolerance 5 --tolerance custom=2.5", 1),
        ("wrong=20,right=14", "", 1),
        ("wrong=20,right=14", "--significant", 0),
        ("wrong=12", "--significant", 1),
        ("wrong=6", "--tolerance custom/tsak=3", 2),
        ("wrong=6", "--tolerance nan", 2),
        ("wrong=6", "--limit 10", 2),
    ],
)
def test_tolerance_determines_exit_status(run_cli, baseline, settings, options, expected_status):
    assert run_cli(*CHECK, "-m", f"parity:encode,{settings}", *options.split()).status == expected_status


def test_rules_are_stored_in_baseline(run_cli, baseline):
    run_cli(*CHECK, "--update", "--tolerance", "custom/task=4")
    assert [run_cli(*CHECK, "-m", f"parity:encode,wrong={wrong_count}").status for wrong_count in (8, 9)] == [0, 1]


@pytest.mark.slow
def test_tolerance_override_replaces_stored_task_tolerance(run_cli, baseline):
    run_cli(*CHECK, "--update", "--tolerance", "custom/task=50")
    overrides = [[], ["--tolerance", "0"], ["--tolerance", "custom=0"]]
    assert [run_cli(*CHECK, "-m", "parity:encode,wrong=8", *options).status for options in overrides] == [0, 1, 1]
