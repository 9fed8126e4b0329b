"""Downloads from the Hub, against a mock on loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests import tiny_hub
from tests.helpers import run_quietly, score_task
from tests.mock_http_server import serve_http
from tests.mock_hub import MockHub, build_environment

FIRST_COMMIT, SECOND_COMMIT = "a" * 40, "b" * 40


@pytest.fixture
def mock_hub(dataset_directory):
    shutil.copytree(dataset_directory / "facebook", Path("served", FIRST_COMMIT, "facebook"))
    with serve_http(handler := MockHub(Path("served").absolute(), FIRST_COMMIT)) as handler.address:
        yield handler


def run_python(address, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=build_environment(address), capture_output=True, text=True, timeout=120)


def get_scores(address, *arguments):
    shutil.rmtree("results", ignore_errors=True)
    process = run_python(address, "-m", "evalharness", "run", "-m", "bow", "--json", *arguments)
    assert process.returncode == 0, process.stderr
    return [result["score"] for result in json.loads(process.stdout)]


def fail_first_requests(mock_hub, counts_by_substring):
    """Respond with status 503 to the first requests whose path contains each substring."""

    def should_fail(path):
        substring = next(
            (key for key, failure_count in counts_by_substring.items() if failure_count and key in path), None
        )
        if substring:
            counts_by_substring[substring] -= 1
        return bool(substring)

    mock_hub.should_fail = should_fail
    return counts_by_substring


@pytest.mark.slow
def test_dataset_download_retries_fetches_only_used_splits_and_works_offline(mock_hub, dataset_directory):
    directory = Path("served", FIRST_COMMIT, "facebook/xnli")
    shutil.copy(directory / "en/train-00000-of-00001.parquet", directory / "fr")
    card = yaml.safe_load((directory / "README.md").read_text().strip("-\n"))
    card["configs"][1]["data_files"].insert(0, {"split": "train", "path": "fr/train-*"})
    row_counts = [{"name": "train", "num_examples": 150}, {"name": "test", "num_examples": 72}]
    card["dataset_info"] = [{"config_name": name, "splits": row_counts} for name in ("en", "fr")]
    (directory / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    expected_scores = [score_task("bow", "xnli/fr", data_dir=dataset_directory).score]
    remaining_failures = fail_first_requests(mock_hub, {"/tree/": 1, ".parquet": 1, "/api/datasets/": 3})

    assert get_scores(mock_hub.address, "-t", "xnli/fr") == expected_scores
    assert not any(remaining_failures.values())
    assert sorted({name.partition("-")[0] for name in mock_hub.downloads}) == ["README.md", "en/train", "fr/test"]

    mock_hub.should_fail, mock_hub.request_count = lambda path: "datasets" in path, 0
    assert get_scores(mock_hub.address, "-t", "xnli/fr") == expected_scores and mock_hub.request_count <= 3
    with serve_http(mock_hub) as closed_address:
        pass
    assert get_scores(closed_address, "-t", "xnli/fr") == expected_scores
    process = run_python(closed_address, "-m", "evalharness", "run", "-m", "bow", "-t", "xnli/en")
    assert process.returncode == 2 and "the Hub cannot be reached" in process.stderr


@pytest.mark.slow
def test_dataset_is_downloaded_again_only_at_a_new_commit(mock_hub):
    for commit, relevant_ids in ((FIRST_COMMIT, ["d1"]), (SECOND_COMMIT, ["d2"])):
        configs = {
            "corpus": {"test": {"id": ["d1", "d2"], "text": ["river", "film"]}},
            "qrels": {"test": {"query-id": ["q"], "corpus-id": relevant_ids, "score": [1]}},
            "queries": {"test": {"id": ["q"], "text": ["river"]}},
        }
        tiny_hub.write_dataset(Path("served", commit, "org/set"), configs)
    assert get_scores(mock_hub.address, "-t", "org/set") == [1]
    mock_hub.request_count = 0
    assert get_scores(mock_hub.address, "-t", "org/set") == [1] and mock_hub.request_count <= 2
    mock_hub.commit = SECOND_COMMIT
    assert get_scores(mock_hub.address, "-t", "org/set") == [pytest.approx(0.6309, abs=1e-4)]  # 1 / log2(3)


@pytest.mark.slow
def test_model_download_retries_and_falls_back_to_the_cache(mock_hub):
    (directory := Path("served", FIRST_COMMIT, "org/tiny")).mkdir(parents=True)
    (directory / "config.json").write_text('{"model_type": "bert"}')
    code = "from evalharness.common import hub; print(hub.download_model_files('org/tiny', None, ['*.json']).name)"
    remaining_failures = fail_first_requests(mock_hub, {"/tree/": 1, "/api/models/": 3})
    assert run_python(mock_hub.address, "-c", code).stdout.strip() == FIRST_COMMIT
    assert not any(remaining_failures.values())
    mock_hub.should_fail, mock_hub.request_count = lambda path: True, 0
    assert run_python(mock_hub.address, "-c", code).stdout.strip() == FIRST_COMMIT and mock_hub.request_count <= 3


def test_json_split_without_the_label_column_is_unlabelled():
    rows = [{"text": f"Film {index} is {tiny_hub.KEYWORDS[index % 2]}", "label": index % 2} for index in range(40)]
    Path("data/org/set").mkdir(parents=True)
    Path("data/org/set/train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("data/org/set/test.jsonl").write_text('{"text": "It is splendid"}')
    [result] = run_quietly("tfidf", "org/set", data_dir="data")
    assert (result.n, result.score) == (40, 1)
