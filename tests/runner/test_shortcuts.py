"""`--shortcuts` probes the second text of each pair alone."""

from pathlib import Path

import pytest

from tests.helpers import score_task, write_task


@pytest.mark.parametrize(("predictive_column", "expected"), [("a", 0.5), ("b", 1)])
def test_second_text_is_probed_alone(predictive_column, expected):
    def build_split(start_index):
        indices = range(start_index, start_index + 60)
        columns = {name: [f"{name}{index}" for index in indices] for name in "ab"}
        columns[predictive_column] = [f"{['bad', 'good'][index % 2]} {index}" for index in indices]
        return columns | {"label": [0, 1] * 30}

    task = write_task({"train": build_split(0), "validation": build_split(100)}, texts=["a", "b"])
    default_result, result = score_task("tfidf", task), score_task("tfidf", task, shortcuts=True)
    assert result.score == default_result.score == 1 and result.metrics["second_text_alone"] == expected
    assert "task second_text_alone" in Path("results/leaderboard.md").read_text("utf-8")
    assert default_result.predictions.exists()


def test_shortcuts_require_text_pairs(run_cli):
    assert "pairs of texts" in run_cli("run", "-m", "bow", "-t", "starter/polarity", "--shortcuts").error
