"""CSV, LaTeX, HTML and SVG; merged result directories; and the marked block of a README."""

import csv
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import evalharness
from tests.helpers import KeywordOracle, encode_hashed_words, run_quietly
from tests.reports.parsing import parse_plot_series

MARKUP_NAME = '=1+1 <script>document.title="ran"</script> & \\input{x} 5% #_$ ~^ [a]'


@pytest.fixture(scope="module")
def results(dataset_directory, tmp_path_factory):
    models = {
        "oracle": KeywordOracle(),
        MARKUP_NAME: lambda texts: encode_hashed_words(texts, 2),
        "medium": lambda texts: encode_hashed_words(texts, 8),
    }
    tasks = ["glue/mrpc", "superglue/wic", "superglue/cb", "xnli", "mmlu"]
    return run_quietly(models, tasks, data_dir=dataset_directory, out=tmp_path_factory.mktemp("results"))


@pytest.mark.slow
def test_csv_has_every_metric_and_escapes_formulas(results):
    rows = list(csv.DictReader(io.StringIO(evalharness.leaderboard(results, "csv"))))
    values = {(row["model"], row["task"], row["metric"]): row for row in rows}
    for result in results:
        name = f"'{MARKUP_NAME}" if result.model == MARKUP_NAME else result.model
        for metric, value in result.metrics.items():
            assert float(values[name, result.task, metric]["value"]) == value
            assert "partial" in values[name, result.task, metric]["flags"]
    assert values["medium", "superglue/wic", "score"]["status"] == "not_applicable"


def test_latex_escapes_user_text(results):
    source = evalharness.leaderboard(results, "latex")
    assert r"\& \textbackslash{}input\{x\} 5\% \#\_\$ \textasciitilde{}\textasciicircum{} {[}a{]}" in source
    assert r"\input" not in source and r"\textbf{100.0}" in source and source.isascii()
    for columns, body in re.findall(r"\\begin\{tabular\}\{(\w+)\}(.*?)\\end\{tabular\}", source, re.DOTALL):
        assert {line.count(" & ") for line in body.splitlines() if line.endswith(r"\\")} == {len(columns) - 1}


def set_encoding_time(result, seconds_per_text, **fields):
    cost = result.cost.model_copy(update={"texts_encoded": 1, "encoding_seconds": seconds_per_text})
    return result.model_copy(update={"cost": cost, **fields})


def test_plot_positions_follow_score_and_log_time(results):
    seconds = {"oracle": 1e-2, "medium": 1e-4, MARKUP_NAME: 1e-3}
    timed_results = [
        set_encoding_time(result, seconds[result.model]) for result in results if result.suite.name == "xnli"
    ]
    [plot] = ElementTree.fromstring(evalharness.leaderboard(timed_results, "svg"))
    names, numbers, _, x, y = zip(*parse_plot_series(plot), strict=True)
    assert numbers == ("1", "2", "3")
    assert names[:2] == ("oracle", "medium") and MARKUP_NAME.endswith(names[2][1:])
    assert list(y) == sorted(y) and x[0] - x[2] == pytest.approx(x[2] - x[1], abs=0.2) and x[0] > x[2]


def test_series_number_and_colour_are_stable_across_plots(dataset_directory):
    def build_results(protocol, bow_score, tfidf_score):
        bow, tfidf = run_quietly(["bow", "tfidf"], "glue/stsb", data_dir=dataset_directory, protocol=protocol)
        bow = set_encoding_time(bow, 1.0, score=bow_score, flags=["trained_on"])
        return [bow, set_encoding_time(tfidf, 1.0, score=tfidf_score)]

    svg = evalharness.leaderboard(build_results("probe", 0.9, 0.1) + build_results("similarity", 0.1, 0.9), "svg")
    probe, similarity = ([series[:3] for series in parse_plot_series(plot)] for plot in ElementTree.fromstring(svg))
    assert [series[:2] for series in probe] == [("bow (trained on this data)", "1"), ("tfidf", "2")]
    assert similarity == probe[::-1] and probe[0][2] != probe[1][2]
    element_ids = [element.get("id") for element in ElementTree.fromstring(svg).iterfind(".//*[@id]")]
    assert len(element_ids) == len(set(element_ids))
    assert set(re.findall(r'(?:url\(|href=")#([\w-]+)', svg)) <= set(element_ids)


@pytest.mark.filterwarnings("error")
def test_plot_is_deterministic_escapes_text_and_ignores_rc_params():
    import matplotlib

    [result] = run_quietly(encode_hashed_words, "starter/lee")
    name = '_$\\frac{$ 模型 தமிழ் <g id="x"> -->'
    results = [set_encoding_time(result, 1.0, model=name), set_encoding_time(result, 2.0, model="a\ud800\uffff\x1b")]
    svg = evalharness.leaderboard(results, "svg")
    assert parse_plot_series(ElementTree.fromstring(svg)[0])[0][0] == name
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        assert evalharness.leaderboard(results, "svg") == svg
        assert (matplotlib.rcParams["text.usetex"], matplotlib.rcParams["svg.hashsalt"]) == (True, None)


@pytest.mark.slow
def test_run_does_not_import_matplotlib():
    program = "import sys, evalharness; evalharness.run('bow', 'starter/lee'); assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_result_directories_are_merged(run_cli, dataset_directory):
    run_quietly(["bow", "tfidf"], "glue/rte", data_dir=dataset_directory, out="local")
    run_quietly(
        ["tfidf", "lsa"],
        "glue/rte",
        data_dir=shutil.copytree(dataset_directory / "nyu-mll", "copy/nyu-mll").removesuffix("/nyu-mll"),
        out="remote",
    )
    page = run_cli("report", "local", "remote").out
    assert page.count("## GLUE") == 1 and [page.count(f"| {model} |") for model in ("bow", "tfidf", "lsa")] == [1, 1, 1]
    assert run_cli("report", "local", "remote", "--out", "page.html").status == 0
    assert "<table" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_update_replaces_only_the_marked_block(run_cli, newline):
    run_quietly("bow", "starter/lee")
    prefix, suffix = (
        part.replace("\n", newline).encode()
        for part in ("# Mine é\n<!-- evalharness:start -->\n", "<!-- evalharness:end -->\nThe rest")
    )
    Path("README.md").write_bytes(prefix + b"stale" + newline.encode() + suffix)
    for _ in range(2):
        assert run_cli("report", "--update", "README.md").status == 0
    content = Path("README.md").read_bytes()
    assert content.startswith(prefix)
    assert content.endswith(suffix)
    assert content.count(b"| bow |") == 1
    assert b"stale" not in content
    assert content.count(b"\n") == content.count(newline.encode())
    Path("README.md").write_bytes(prefix)
    assert "needs one line" in run_cli("report", "--update", "README.md").error
    assert Path("README.md").read_bytes() == prefix


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (executable := shutil.which("chromium") or os.environ.get("CHROMIUM")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser, results):
    Path("page.html").write_text(evalharness.leaderboard(results, "html"), "utf-8")
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.goto(url := Path("page.html").absolute().as_uri())
    yield page
    page.close()
    assert events == [url]  # no other request, and no error


@pytest.mark.slow
def test_html_sorts_columns_and_escapes_user_text(page):
    table = page.locator("section:has(h2:text-is('SuperGLUE'))").locator("table").first

    def sort_by_column(column):
        table.get_by_role("button", name=column).click()
        return table.locator("tbody th").all_inner_texts()

    assert sort_by_column("cb") == ["oracle", "medium", MARKUP_NAME] == sort_by_column("cb")[::-1]
    assert sort_by_column("wic")[0] == sort_by_column("wic")[0] == "oracle"  # n/a sorts last in both directions
    assert sort_by_column("Model") == [MARKUP_NAME, "medium", "oracle"] and page.title() == "Leaderboard"


def test_html_has_heat_maps(page):
    headings = [table.locator("thead th").all_inner_texts()[2:] for table in page.locator(".heat").all()]
    assert [len(row) for row in headings] == [4, 15]
    assert headings[0] == ["stem", "humanities", "social_sciences", "other"]
    colours = (
        page.locator(".heat")
        .last.locator("tbody td:last-child")
        .evaluate_all("cells => cells.map(cell => getComputedStyle(cell).backgroundColor)")
    )
    assert len(set(colours)) == 3 and page.locator("svg [id*=marker]").count() > 0


@pytest.mark.slow
def test_html_fits_narrow_viewport_and_follows_colour_scheme(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
