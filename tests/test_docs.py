"""Every example in the docs runs, with tiny models and synthetic data substituted for the real ones."""

import gzip
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

import evalharness
from evalharness.backends.transformers.checkpoint import Checkpoint
from evalharness.runner.task_registry import load_builtin_suites
from tests import tiny_hub, tiny_models
from tests.backends.openai.mock_server import MockOpenAIServer
from tests.helpers import ROOT_DIRECTORY, run_quietly, score_task
from tests.metric_modules import format_metric_module
from tests.mock_http_server import serve_http

PAGES = {path.name: path for path in [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]}
# The code blocks of `PLUGIN_PAGE` form a package that test_plugins.py installs. Only the preset is tested here.
PLUGIN_PAGE = "architecture.md"
F_BETA_MODULE = format_metric_module("fbeta", "fbeta_score(references, predictions, beta=beta)")


def read_code_blocks(page):
    """Return the language and content of each fenced block of `page` that has a language."""
    tokens = MarkdownIt().parse(PAGES[page].read_text("utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence" and token.info]


def generate_labelled_rows(row_count, seed):
    rng = random.Random(seed)
    labels = [index % 2 for index in range(row_count)]
    texts = [f"{tiny_hub.generate_sentence(rng)} It is {tiny_hub.KEYWORDS[label]}." for label in labels]
    return pd.DataFrame({"text": texts, "label": labels})


@pytest.fixture
def mock_hub_models(build_tiny_model, monkeypatch):
    """Resolve each Hub id to a tiny model of the same type."""
    find_checkpoint, nli_config = Checkpoint.from_source, {"id2label": dict(enumerate(tiny_hub.NLI[::-1]))}

    def build_chat_model():
        directory = tiny_models.save_model("llama", Path("chat"), "AutoModelForCausalLM")
        (directory / "chat_template.jinja").write_text("{% for turn in messages %}{{ turn.content }}\n{% endfor %}")
        return directory

    builders = {
        "gpt2": lambda: build_tiny_model("gpt2", "AutoModelForCausalLM"),
        "t5": lambda: build_tiny_model("t5", "AutoModelForSeq2SeqLM"),
        "Instruct": build_chat_model,
        "mnli": lambda: build_tiny_model("bert", "AutoModelForSequenceClassification", **nli_config),
        "squad": lambda: build_tiny_model("bert", "AutoModelForQuestionAnswering"),
        "": lambda: build_tiny_model("bert"),
    }

    def find_tiny_checkpoint(source, *options):
        build_model = next(builder for keyword, builder in builders.items() if keyword in source)
        return find_checkpoint(source if Path(source).is_dir() else str(build_model()), *options)

    monkeypatch.setattr(Checkpoint, "from_source", find_tiny_checkpoint)


@pytest.fixture
def write_example_files(build_tiny_model, dataset_directory, monkeypatch):
    monkeypatch.setenv("EVALHARNESS_DATA", str(shutil.copytree(dataset_directory, Path("data").absolute())))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    for directory in ("model", "candidate", "checkpoints/best"):
        shutil.copytree(build_tiny_model("bert"), directory)
    train_rows, test_rows = generate_labelled_rows(140, seed=0), generate_labelled_rows(12, seed=1)
    train_rows.set_axis(["body", "stars"], axis=1).to_csv("reviews.csv", index=False)
    Path("tickets").mkdir()
    for split, name, rows in (("train", "train", train_rows), ("validation", "test", test_rows)):
        table = rows.assign(a="x", b="y")[["a", "label", "b", "text"]]
        table.to_csv(f"{name}.tsv", sep="\t", header=False, index=False)
        rows.set_axis(["body", "priority"], axis=1).to_csv(f"tickets/{split}.csv")
    tiny_hub.write_dataset(
        Path("data/cornell-movie-review-data/rotten_tomatoes"), {"default": {"train": train_rows.to_dict("list")}}
    )
    Path("corpus.txt.gz").write_bytes(gzip.compress("\n".join(train_rows.text).encode()))
    Path("fbeta.py").write_text(F_BETA_MODULE)
    Path("README.md").write_text("<!-- evalharness:start -->\n<!-- evalharness:end -->\n")

    Path("scifact/qrels").mkdir(parents=True)
    Path("scifact/qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n0\t1\t1\n")
    for name, rows in (("corpus", train_rows), ("queries", test_rows)):
        rows.assign(_id=rows.index).to_json(f"scifact/{name}.jsonl", orient="records", lines=True)
    shutil.copytree("scifact", "data/mteb/scifact")
    Path("data/weat").mkdir()
    word_lists = {name: tiny_hub.NOUNS[index::4] for index, name in enumerate(["targ1", "targ2", "attr1", "attr2"])}
    for task in load_builtin_suites()["weat"].tasks:
        Path("data/weat", Path(task.word_lists.file).name).write_text(json.dumps(word_lists))


def create_prerequisites(page):
    """Create the results and models that the examples of `page` assume."""
    if page == "reports.md":
        run_quietly(["tfidf", "minilm"], ["glue", "xnli"], limit=60)
        shutil.copytree("results", "from-other-machine")
    if page == "explaining.md":
        evalharness.train("word2vec,epochs=1", "corpus.txt.gz", "vectors.bin", quiet=True)


def build_commands(language, text):
    """Return the commands in shell block `text`, or write the YAML or JSON block and return a command for it."""
    if language == "sh":
        return [line for line in text.splitlines() if line.split()[0] not in ("make", "git", "export", "pip")]
    content = yaml.safe_load(text)
    if "jobs" in content:
        return [step["run"] for step in content["jobs"]["gate"]["steps"] if "evalharness" in step.get("run", "")]
    if "metrics" in content or "prompt" in content:  # additional keys for the previous example's task
        suite = yaml.safe_load(Path("example.yaml").read_text())
        Path("extended.yaml").write_text(yaml.safe_dump(suite | {"tasks": {"a": suite["tasks"]["urgency"] | content}}))
        return ["evalharness run -m tfidf -m gpt2 -t extended.yaml --limit 4"]
    Path(name := f"example.{language}").write_text(text)
    option = "--config" if "models" in content else "-t starter/lee -m" if "source" in content else "-m minilm -t"
    return [f"evalharness run {option} {name}"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page) and page != PLUGIN_PAGE])
def test_examples_run(page, run_cli, mock_hub_models, write_example_files, monkeypatch):
    create_prerequisites(page)
    with serve_http(MockOpenAIServer()) as address:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{address}/v1")
        for language, text in read_code_blocks(page):
            if language == "python":
                exec(text, {"__name__": "example"})
                continue
            for command in build_commands(language, text):
                line = os.path.expandvars(command.replace("http://localhost:8000", address))
                program, *arguments = shlex.split(line, comments=True)
                cli_result = run_cli(*arguments)
                assert (program, cli_result.status) == ("evalharness", 0), (command, cli_result.err)
    assert not any(evalharness.read_results(Path.cwd()).failed)


@pytest.mark.slow
def test_task_and_preset_need_only_new_files(write_example_files):
    package = shutil.copytree(ROOT_DIRECTORY / "evalharness", Path("copy/evalharness"))
    for directory, name in (("suites", "suites"), ("adapters", "presets")):
        shutil.copytree(ROOT_DIRECTORY / directory, package / name)
    [model] = (text for language, text in read_code_blocks("models.md") if "class Lengths" in text)
    [preset] = (text for language, text in read_code_blocks(PLUGIN_PAGE) if language == "yaml")
    (package / "backends/lengths.py").write_text(model.partition("evalharness.check_adapter")[0])
    (package / "presets/lengths.yaml").write_text(preset)
    for path in (package / "suites/tickets.yaml", Path("tickets.yaml")):
        path.write_text(read_code_blocks("writing-suites.md")[0][1])
    command = [sys.executable, "-m", "evalharness", "run", "-m", "lengths", "-t", "tickets", "--json", "--data-dir=.."]
    [result] = json.loads(subprocess.check_output(command, cwd="copy"))
    expected = score_task(lambda texts: [[len(text), text.count(" ")] for text in texts], "tickets.yaml")
    assert (result["task"], result["score"]) == ("tickets/urgency", expected.score)


@pytest.mark.parametrize(
    "path",
    [*PAGES.values(), ROOT_DIRECTORY / "CHANGELOG.md", ROOT_DIRECTORY / "reports/leaderboard.md"],
    ids=lambda path: path.name,
)
def test_links_resolve(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        file = path.parent / (target or path.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in slugs, anchor
