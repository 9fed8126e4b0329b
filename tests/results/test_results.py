"""Storing results, and reusing them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evalharness
from tests import tiny_models
from tests.helpers import (
    STORED_DIRECTORY,
    encode_hashed_words,
    parse_vectors,
    read_prediction_table,
    run_quietly,
    score_task,
    write_task,
    write_vectors,
)


def test_result_records_provenance_and_cost(build_tiny_model, dataset_directory):
    result = score_task(f"{build_tiny_model('bert')},pooling=cls", "glue/mrpc", data_dir=dataset_directory, seed=3)
    assert evalharness.read_results("results") == [result]
    provenance = result.provenance
    assert (provenance.seed, provenance.settings["pooling"], provenance.settings["dtype"]) == (3, "cls", "float32")
    assert provenance.revision and result.data.fingerprint and {"torch", "transformers"} < set(provenance.libraries)
    assert result.interval[0] <= result.score <= result.interval[1] and set(result.intervals) == {"accuracy", "f1"}
    assert result.cost.texts_per_second > 0 and result.cost.peak_memory_mb > 100 and result.cost.seconds > 0


@pytest.mark.slow
def test_cached_rerun_and_new_probe_import_no_transformers(build_tiny_model, dataset_directory):
    def run_in_subprocess(**options):
        program = f"""
import sys, evalharness
model = {str(build_tiny_model("bert"))!r}
[result] = evalharness.run(model, "glue/rte", data_dir={str(dataset_directory)!r}, **{options})
print(result.model_dump_json())
assert not {{"torch", "transformers", "datasets"}} & sys.modules.keys()
"""
        return evalharness.Result.model_validate_json(subprocess.check_output([sys.executable, "-c", program]))

    first_result = score_task(build_tiny_model("bert"), "glue/rte", data_dir=dataset_directory)
    assert run_in_subprocess() == first_result
    probe_result = run_in_subprocess(train_limit=80, seed=1)
    assert (probe_result.status, probe_result.data.train_rows, probe_result.cost.texts_encoded) == ("scored", 80, 0)


def test_changed_weights_invalidate_stored_result(dataset_directory):
    def get_predictions(model):
        return read_prediction_table(
            score_task(model, "glue/stsb", data_dir=dataset_directory, protocol="similarity")
        ).prediction

    original_predictions = get_predictions(tiny_models.save_model("bert", Path("model")))
    assert not get_predictions(tiny_models.save_model("bert", Path("model"), seed=1)).equals(original_predictions)
    original_predictions, stat = get_predictions(write_vectors()), Path("vectors.txt").stat()
    Path("vectors.txt").write_text(Path("vectors.txt").read_text().replace("river", "rover"))
    os.utime("vectors.txt", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not get_predictions("vectors.txt").equals(original_predictions)


@pytest.mark.parametrize("setting", ["pooling=cls", "layer=1", "max_length=8"])
def test_changed_settings_miss_the_cache(build_tiny_model, dataset_directory, setting):
    score_task(f"{build_tiny_model('bert')},name=same", "starter/lee")
    assert score_task(f"{build_tiny_model('bert')},{setting},name=same", "starter/lee").cost.texts_cached == 0


def test_models_with_equal_names_get_separate_results():
    for model in ("bow", "tfidf"):
        Path(model).mkdir()
        Path(model, "model.yaml").write_text(
            f"source: {write_vectors(f'{model}.txt', [model, 'the', 'a'][: len(model)])}"
        )
        run_quietly(f"{model}/model.yaml", "starter/lee")
    assert (
        len(evalharness.read_results("results"))
        == Path("results/leaderboard.md").read_text("utf-8").count("| model \\@")
        == 2
    )


def test_changed_data_invalidates_stored_result():
    train = {"text": [f"{word} {row}" for row, word in enumerate(["bad", "good"] * 20)], "label": [0, 1] * 20}
    assert score_task("bow", write_task({"train": train, "validation": train})).score == 1
    assert score_task("bow", write_task({"train": train, "validation": train | {"label": [1, 0] * 20}})).score == 0
    assert score_task("bow", write_task({"train": train | {"label": [1, 0] * 20}, "validation": train})).score == 0


@pytest.mark.slow
def test_failed_task_does_not_abort_run(run_cli, dataset_directory):
    Path("failing.py").write_text(
        "from tests.helpers import encode_hashed_words\n"
        "def encode(texts):\n"
        "    assert max(map(len, texts)) < 300, 'too long'\n"
        "    return encode_hashed_words(texts)\n"
    )
    outcome = run_cli(
        "run", "-m", "failing:encode", "-m", "bow", "-t", "starter/lee", "-t", "starter/polarity", "--json"
    )
    assert [result["status"] for result in json.loads(outcome.out)] == ["failed", "scored", "scored", "scored"]
    assert outcome.status == 1 and "too long" in outcome.err and "Traceback" not in outcome.err
    assert "too long" in Path("results/leaderboard.md").read_text("utf-8")


def test_failure_preserves_previous_score():
    def raise_error(texts):
        raise RuntimeError("injected failure")

    [previous_result] = run_quietly({"model": encode_hashed_words}, "starter/lee")
    run_quietly({"model": raise_error}, "starter/lee")
    assert [result.score for result in evalharness.read_results("results")] == [previous_result.score, None]


def test_results_directory_is_relocatable():
    rows = {"text": [f"{row % 2} {row}" for row in range(40)], "label": [0, 1] * 20}
    score_task(parse_vectors, write_task({"train": rows, "validation": rows}))
    [moved_result] = evalharness.read_results(shutil.move("results", "moved"))
    assert read_prediction_table(moved_result).prediction.tolist() == rows["label"]


def test_newer_format_is_rejected_and_preserved():
    score_task("bow", "starter/lee")
    [file] = Path("results").rglob("*.result.json")
    newer_record = json.dumps(json.loads(file.read_text()) | {"format": 99})
    file.write_text(newer_record)
    with pytest.raises(evalharness.InputError, match="newer evalharness"):
        run_quietly("bow", "starter/lee")
    assert file.read_text() == newer_record


@pytest.mark.parametrize("directory", sorted(STORED_DIRECTORY.glob("format-*")), ids=lambda path: path.name)
def test_released_formats_load_without_loss(directory):
    def assert_is_subset(stored_fields, loaded_fields):
        for key, value in stored_fields.items():
            if isinstance(value, dict):
                assert_is_subset(value, loaded_fields[key])
            elif key not in ("format", "predictions", "submission"):
                assert loaded_fields[key] == value, key

    stored_records = [json.loads(file.read_bytes()) for file in directory.rglob("*.result.json")]
    results = {(result.model, result.task): result for result in evalharness.read_results(directory)}
    assert len(results) == len(stored_records) > 0
    for content in stored_records:
        result = results[content["model"], content["task"]]
        assert_is_subset(content, result.model_dump(mode="json"))
        assert not content["submission"] or result.submission.read_text().startswith("index")
        if result.score is not None:
            assert len(read_prediction_table(result)) == result.n
            assert f"{100 * result.score:.1f}" in evalharness.leaderboard(results.values())
