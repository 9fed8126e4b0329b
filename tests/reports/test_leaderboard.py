import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import evalharness
from tests import tiny_hub
from tests.helpers import KeywordOracle, encode_hashed_words, run_quietly, write_task, write_vectors
from tests.reports.parsing import parse_score, parse_tables

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def encode_2d(texts):
    return encode_hashed_words(texts, 2)


class WeakTokenEncoder(KeywordOracle):
    encode = staticmethod(encode_2d)


@pytest.mark.slow
def test_glue_average_counts_mnli_once_and_best_is_bold(dataset_directory):
    results = run_quietly([encode_2d, "bow"], "glue", data_dir=dataset_directory)
    [table] = parse_tables()
    assert list(table) == [("bow", "probe"), ("encode_2d", "probe"), ("majority class", "baseline")]
    scores = {
        result.task.removeprefix("glue/"): np.mean(list(result.metrics.values()))
        for result in results
        if result.model == "encode_2d"
    }
    mnli = (scores.pop("mnli_matched") + scores.pop("mnli_mismatched")) / 2
    assert parse_score(table["encode_2d", "probe"]["Average"]) == pytest.approx(
        100 * np.mean([*scores.values(), mnli]), abs=0.05
    )
    assert table["bow", "probe"]["sst2"] == "**100.0** [94.9, 100.0] †"
    assert "**" not in str(table["encode_2d", "probe"]) and "†" in table["encode_2d", "probe"]["Average"]
    assert parse_score(table["majority class", "baseline"]["mnli_matched"]) == 33.3


def test_incomplete_suite_mean_lists_missing_tasks(dataset_directory):
    cola, sst2, _, _ = run_quietly(
        encode_2d, ["glue/cola", "glue/sst2", "glue/mnli_matched", "glue/wnli"], data_dir=dataset_directory, limit=30
    )
    [table] = parse_tables()
    assert "Average" not in table["encode_2d", "probe"] and "(2 of 9)" in table["encode_2d", "probe"]["Mean"]
    assert parse_score(table["encode_2d", "probe"]["Mean"]) == pytest.approx(50 * (cola.score + sst2.score), abs=0.05)
    assert "excludes mrpc, stsb, qqp, mnli, qnli, rte, wnli" in Path("results/leaderboard.md").read_text("utf-8")


def test_rows_are_ranked_within_protocol(dataset_directory):
    run_quietly("bow", "glue/stsb", data_dir=dataset_directory)
    run_quietly(encode_2d, "glue/stsb", data_dir=dataset_directory, protocol="similarity")
    [table] = parse_tables()
    assert "**" in table["bow", "probe"]["stsb"] and "**" in table["encode_2d", "similarity"]["stsb"]


def test_different_samples_get_separate_tables(dataset_directory):
    run_quietly("bow", "glue/sst2", data_dir=dataset_directory)
    run_quietly(encode_2d, "glue/sst2", data_dir=dataset_directory, limit=40)
    run_quietly(encode_hashed_words, "glue/sst2", data_dir=dataset_directory, limit=40, seed=1)
    assert [len(table) for table in parse_tables()] == [2, 2, 2]


def test_trained_on_flag_is_marked(dataset_directory):
    Path("seen.yaml").write_text("source: bow\ntrained_on: [glue/mnli]\n")
    run_quietly("seen.yaml", ["glue/mnli", "glue/rte"], data_dir=dataset_directory)
    marked_columns = [column for column, cell in parse_tables()[0]["seen", "probe"].items() if "‡" in cell]
    assert marked_columns == ["Mean", "mnli_matched", "mnli_mismatched"]


@pytest.mark.slow
def test_superglue_average_excludes_diagnostics(dataset_directory):
    results = run_quietly(WeakTokenEncoder(), "superglue", data_dir=dataset_directory)
    row = parse_tables()[0]["WeakTokenEncoder", "probe"]
    assert [result.task for result in results[8:]] == ["superglue/axb", "superglue/axg"]
    assert parse_score(row["Average"]) == pytest.approx(
        100 * np.mean([result.score for result in results[:8]]), abs=0.05
    )
    assert parse_score(row["axg gender_parity"]) == pytest.approx(100 * results[-1].metrics["gender_parity"], abs=0.05)
    assert results[-1].score == results[-1].metrics["accuracy"]


@pytest.mark.slow
def test_mmlu_average_is_weighted_by_official_size(dataset_directory):
    results = run_quietly(encode_2d, "mmlu", data_dir=dataset_directory)
    row, sizes = parse_tables()[0]["encode_2d", "similarity"], [result.data.official_rows for result in results]
    scores = 100 * np.array([result.score for result in results])
    assert (len(sizes), sum(sizes)) == (57, 14_042) and abs(np.average(scores, weights=sizes) - scores.mean()) > 0.1
    assert parse_score(row["Average"]) == pytest.approx(np.average(scores, weights=sizes), abs=0.05)
    assert parse_score(row["stem"]) == pytest.approx(np.average(scores[:18], weights=sizes[:18]), abs=0.05)
    assert len(row) == 1 + 4 + 57 and all(row.values())


def test_average_interval_accounts_for_correlated_translations(tmp_path):
    def parse_interval_width(cell):
        low, high = map(float, cell[cell.index("[") + 1 : cell.index("]")].split(","))
        return high - low

    rows = tiny_hub.generate_rows(["premise", "hypothesis"], tiny_hub.NLI, 300, 0)
    tiny_hub.write_dataset(
        tmp_path / "facebook/xnli", {name: {"train": rows, "test": rows} for name in ("en", "fr", "de", "es")}
    )
    run_quietly(encode_2d, ["xnli/en", "xnli/fr", "xnli/de", "xnli/es"], data_dir=tmp_path)
    row = parse_tables()[0]["encode_2d", "probe"]
    assert parse_interval_width(row["Mean"]) == pytest.approx(parse_interval_width(row["en"]), abs=0.11)
    assert parse_interval_width(row["en"]) > 3


def test_shot_counts_are_ranked_separately(build_tiny_model, dataset_directory):
    for shots in (0, 1):
        run_quietly(
            build_tiny_model("gpt2", "AutoModelForCausalLM"), "mmlu/anatomy", data_dir=dataset_directory, shots=shots
        )
    bold_methods = [method for (_, method), cells in parse_tables()[0].items() if "**" in cells["anatomy"]]
    assert bold_methods == ["prompt, 0-shot", "prompt, 1-shot"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run_quietly(encode_hashed_words, "starter/lee", out=tmp_path_factory.mktemp("results"))[0]


@given(st.lists(st.sampled_from([*"a1 \n|*_`[]()<>&~\\#!-+=.:", "<b>", "&amp;", "http://x.y", "1. "]), max_size=12))
def test_user_text_is_escaped_in_markdown(result, fragments):
    name = "".join(["m", *fragments]) if not "".join(fragments).strip(" \n.~") else "".join(fragments).lstrip(".~")
    expected_text = " ".join(name.split())
    tokens = MARKDOWN.parse(evalharness.leaderboard([result.model_copy(update={"model": name, "notes": [name]})]))
    inline_children = [token.children for token in tokens if token.type == "inline"]
    texts = [
        "".join(child.content for child in children)
        for children in inline_children
        if {child.type for child in children} == {"text"}
    ]
    assert expected_text in texts and f"{expected_text} on lee: {expected_text}" in texts
    assert sum(token.type == "td_open" for token in tokens) == 3


@pytest.mark.parametrize(("row_count", "is_bold"), [(19, False), (20, True)])
def test_best_is_marked_only_from_min_units(dataset_directory, row_count, is_bold):
    results = run_quietly(["bow", "tfidf"], "glue/sst2", data_dir=dataset_directory, limit=row_count)
    assert ("**" in evalharness.leaderboard(results)) == is_bold


@pytest.mark.slow
def test_overview_shows_suite_averages(run_cli, dataset_directory):
    run_quietly([encode_2d, "bow"], ["glue", "xnli", "mmlu/stem"], data_dir=dataset_directory)
    overview, glue, mmlu, xnli = parse_tables()
    for row in ("bow", "probe"), ("encode_2d", "probe"), ("majority class", "baseline"):
        assert (overview[row]["GLUE"], overview[row]["XNLI"]) == (glue[row]["Average"], xnli[row]["Average"])
    assert overview["encode_2d", "similarity"] == {"MMLU": mmlu["encode_2d", "similarity"]["Mean"]}
    overview_page = run_cli("report", "--overview").out
    assert parse_tables(overview_page) == [overview]
    assert "On MMLU, the majority class" in overview_page
    assert "On GLUE" not in overview_page
    assert "no overview in csv" in run_cli("report", "--overview", "--format", "csv").error


@pytest.mark.slow
def test_overview_requires_equal_run_conditions(run_cli, dataset_directory):
    run_quietly("bow", "glue", data_dir=dataset_directory)
    run_quietly("bow", "xnli", data_dir=dataset_directory, limit=60)
    assert len(parse_tables()) == 2 and "two suites or more" in run_cli("report", "--overview").error


@pytest.mark.parametrize("output_format", ["md", "html", "latex"])
def test_leaderboard_describes_models(output_format):
    Path("custom.yaml").write_text(f"source: {write_vectors()}\ndescription: Trained on <b>novels</b>")
    page = evalharness.leaderboard(run_quietly(["tfidf", "custom.yaml"], "starter/lee"), output_format)
    assert "tfidf: TF-IDF of words" in page and "custom: Trained on" in page and "; vectors.txt" in page
    assert "<b>novels" not in page and str(Path.cwd()) not in page


def test_suites_with_equal_titles_get_separate_columns(dataset_directory):
    for name, metric in ("one", "accuracy"), ("two", "mcc"):
        task = {"dataset": "nyu-mll/glue", "texts": "sentence", "metrics": metric}
        tasks = {"sst2": {"labels": ["negative", "positive"]}, "cola": {"labels": ["unacceptable", "acceptable"]}}
        suite = {"title": "Same", "defaults": task | {"config": "{task}"}, "tasks": tasks}
        Path(f"{name}.yaml").write_text(json.dumps(suite))
    run_quietly(encode_2d, ["one.yaml", "two.yaml"], data_dir=dataset_directory)
    overview, first_row, second_row = (table["encode_2d", "probe"] for table in parse_tables())
    assert (
        overview == {"Same (one)": first_row["Average"], "Same (two)": second_row["Average"]}
        and first_row != second_row
    )


@pytest.mark.slow
def test_overview_omits_score_of_incomplete_model(dataset_directory):
    def raise_error(texts):
        raise RuntimeError

    run_quietly(
        {"complete": KeywordOracle(), "tokenless": encode_2d, "broken": raise_error},
        ["superglue", "xnli/en", "xnli/de"],
        data_dir=dataset_directory,
    )
    column = {model: cells["SuperGLUE"] for (model, _), cells in parse_tables()[0].items()}
    assert (column["tokenless"], column["broken"]) == ("too few tasks", "failed")
    assert parse_score(column["complete"]) > 50


@pytest.mark.parametrize(("settings", "is_marked"), [("max_length=8", True), ("max_length=8,chunks=true", False)])
def test_truncation_flag_and_note_are_shown(build_tiny_model, settings, is_marked):
    rows = {"text": [f"{'the river ' * 9 * (row % 2)}{row}" for row in range(80)], "label": [0, 0, 1, 1] * 20}
    splits = {
        name: {column: values[start::3] for column, values in rows.items()}
        for start, name in enumerate(["train", "x", "validation"])
    }
    [result] = run_quietly(f"{build_tiny_model('bert')},{settings}", write_task(splits))
    page = Path("results/leaderboard.md").read_text("utf-8")
    note = "50% of the scored texts were truncated to the model's length limit; chunks=true avoids that"
    assert ["truncated" in result.flags, "… |" in page, note in page] == [is_marked] * 3
