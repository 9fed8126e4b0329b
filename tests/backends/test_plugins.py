"""Back ends from other packages: through an entry point, an import path or an instance."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import evalharness
from evalharness.backends.base import RuntimeOptions
from evalharness.backends.capabilities import LanguageModel, TextEncoder
from evalharness.backends.registry import BACKENDS
from evalharness.common.code_digest import compute_code_digest
from evalharness.inference.loading import resolve_model
from tests.backends.test_secrets import SECRET, assert_not_leaked
from tests.helpers import install_plugin_module, run_quietly, score_task
from tests.inference.test_engine import LengthBackend

SOURCE = """
import evalharness
from pydantic import BaseModel

class Settings(BaseModel):
    scale: int = 1
    credential: str = ""

class Keywords(evalharness.Backend):
    settings_type = Settings
    close_count = 0

    @classmethod
    def matches_source(cls, source):
        return source.startswith("keywords:")

    def get_revision(self):
        return f"v1 {self.settings.credential}"

    def score_continuations(self, prompts):
        for index, prompt in enumerate(prompts):
            is_positive = "splendid" in prompt.question
            yield [index], [[-self.settings.scale * is_positive, -self.settings.scale * (not is_positive)]]

    def close(self):
        Keywords.close_count += 1

class KeywordAdapter(evalharness.Adapter):
    def __init__(self, scale=1, credential=""):
        super().__init__(Keywords(settings={"scale": scale}))

backend, adapter = Keywords(), KeywordAdapter()
"""


@pytest.fixture(autouse=True)
def install_plugin(monkeypatch):
    entry_points = "[evalharness.backends]\nbroken = absent_module:Backend\nkeywords = keyword_plugin:Keywords\n"
    install_plugin_module(monkeypatch, "keyword_plugin", SOURCE, entry_points)
    monkeypatch.setattr(BACKENDS, "_objects", {})
    vars(BACKENDS).pop("plugins", None)
    yield
    vars(BACKENDS).pop("plugins", None)
    sys.modules.pop("keyword_plugin", None)


@pytest.mark.parametrize(
    "reference",
    [
        "keywords:any",
        "model.yaml",
        *(f"keyword_plugin:{name}" for name in ("Keywords", "KeywordAdapter", "backend", "adapter")),
    ],
)
def test_plugin_exposes_language_model_capability(dataset_directory, reference):
    Path("model.yaml").write_text("adapter: keywords\nsettings: {scale: 2}")
    result = score_task(reference, "glue/sst2", data_dir=dataset_directory)
    assert (result.protocol, result.score) == ("prompt", 1)


def test_run_closes_only_the_back_ends_that_it_created(dataset_directory):
    import keyword_plugin as plugin

    models = [plugin.Keywords, plugin.KeywordAdapter, plugin.backend, evalharness.load("keywords:any")]
    models.append(plugin.adapter)
    results = run_quietly(dict(zip("abcde", models, strict=True)), "glue/sst2", data_dir=dataset_directory)
    assert [result.score for result in results] == [1] * 5 and plugin.Keywords.close_count == 2
    assert plugin.adapter.engine.has_capability(LanguageModel) and not plugin.adapter.engine.has_capability(TextEncoder)


def test_fingerprint_covers_source_settings_and_code():
    references = ["keywords:a", "keywords:b", "keywords:a,scale=2", "keywords:a,credential=First-1"]
    fingerprints = {evalharness.load(reference).fingerprint for reference in references}
    Path("keyword_plugin.py").write_text(f"{SOURCE}\nVERSION = 2")
    compute_code_digest.cache_clear()
    assert len(fingerprints | {evalharness.load(references[0]).fingerprint}) == 5


@pytest.mark.parametrize("reference", ["keywords:any", "keyword_plugin:KeywordAdapter"])
def test_plugin_settings_are_hidden(run_cli, dataset_directory, reference):
    arguments = "-t", "glue/sst2", "--data-dir", dataset_directory, "--json"
    settings = f"scale=1000,credential={SECRET}", f"credential={SECRET},scale={SECRET}", f"typo={SECRET}"
    cli_results = [run_cli("run", "-m", f"{reference},{setting}", *arguments) for setting in settings]
    assert [cli_result.status for cli_result in cli_results] == [0, 2, 2]
    assert "scale=1000,credential=#" in cli_results[0].out
    assert_not_leaked(SECRET, *cli_results)


@pytest.mark.parametrize(
    ("name", "message"), [("broken", "cannot load the back end 'broken'"), ("keyword", "'keywords'")]
)
def test_unusable_adapter_name_is_reported(name, message):
    Path("model.yaml").write_text(f"adapter: {name}\nsource: any")
    with pytest.raises(evalharness.InputError, match=message):
        evalharness.load("model.yaml")


@pytest.mark.parametrize(
    ("condition", "source", "other_name"),
    [
        ("True", "unlisted-model", "transformer"),
        ("':' in source", "models:Encoder", "python"),
        ("__import__('os').path.isfile(source)", "weights.onnx", "word_vectors"),
        ("'gpt' in source", "org/gpt", "transformer"),
        ("'bert' in source", "bert-base-uncased", "transformer"),
        ("'check' in source", "checkpoint", "transformer"),
        ("source.endswith('.txt')", "vectors.txt", "word_vectors"),
        ("source.startswith('openai')", "openai:model", "hosted"),
        ("source.endswith('.onnx')", "weights.onnx", None),
        ("source == 'keywords'", "keywords", None),
    ],
)
def test_ambiguous_source_names_both_back_ends(condition, source, other_name):
    Path("keyword_plugin.py").write_text(SOURCE.replace('source.startswith("keywords:")', condition))
    Path("checkpoint").mkdir()
    for name in ("weights.onnx", "vectors.txt", "checkpoint/config.json"):
        Path(name).touch()
    if other_name:
        with pytest.raises(evalharness.InputError, match=f"'keywords' and '{other_name}'.*'adapter: {other_name}'"):
            evalharness.load(source)
        Path("model.yaml").write_text(f"adapter: keywords\nsource: {source}")
    assert type(evalharness.load("model.yaml" if other_name else source).engine.backend).__name__ == "Keywords"


def test_source_that_two_plugins_match_is_ambiguous():
    with Path("keyword_plugin-1.dist-info/entry_points.txt").open("a") as file:
        file.write("other = keyword_plugin:Keywords\n")
    with pytest.raises(evalharness.InputError, match="'keywords' and 'other'"):
        evalharness.load("keywords:any")


def test_positive_log_likelihood_is_rejected(dataset_directory):
    [result] = run_quietly("keywords:any,scale=-3", "glue/sst2", data_dir=dataset_directory)
    assert result.status == "failed" and "returned 3, but a log-likelihood is at most 0" in result.reason


def test_unmatched_source_names_the_entry_point_group_and_the_cause(caplog):
    Path("keyword_plugin.py").write_text(SOURCE.replace("    @classmethod\n", ""))
    with pytest.raises(evalharness.InputError, match=r"no back end matches it.*evalharness\.backends"):
        evalharness.load("keywords:data/corpus.txt")
    assert "'keywords' raised TypeError; declare it as a classmethod" in caplog.text


def test_list_names_plugin_back_ends(run_cli):
    assert "Plug-in back ends: broken, keywords" in run_cli("list", "models").out


def test_builtin_preset_imports_no_other_back_end():
    program = "import sys, evalharness; evalharness.load('tfidf'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not [
        name for name in ("openai", "elmo", "transformers", "word_vectors", "keyword_plugin") if name in modules
    ]


def test_fit_returns_a_new_engine_with_a_distinct_cache_key():
    class FittableBackend(LengthBackend):
        def fit_texts(self, texts):
            return FittableBackend()

    adapter = evalharness.load(FittableBackend())
    engines = [adapter.engine, adapter.engine.fit_texts(["a"]), adapter.fit(["b"]).engine]
    assert len({engine.fingerprint for engine in engines}) == 3


def test_fitted_fingerprint_covers_parent_revision():
    class FittableBackend(LengthBackend):
        def fit_texts(self, texts):
            return LengthBackend()

    fingerprints = [evalharness.load(FittableBackend(revision)).fit(["a"]).fingerprint for revision in ("1", "2", None)]
    assert fingerprints[0] != fingerprints[1] and fingerprints[2] is None


def test_fingerprint_covers_base_class_code():
    import keyword_plugin as plugin

    backend = type("Subclass", (plugin.Keywords,), {"__module__": __name__})()
    fingerprint = evalharness.load(backend).fingerprint
    Path("keyword_plugin.py").write_text(f"{SOURCE}\nVERSION = 3")
    compute_code_digest.cache_clear()
    assert evalharness.load(backend).fingerprint != fingerprint


def test_prefix_setting_does_not_modify_imported_adapter():
    references = "keyword_plugin:adapter,query_prefix=q:", "keyword_plugin:adapter"
    adapters = [resolve_model(reference, RuntimeOptions()) for reference in references]
    assert [adapter.prefixes for adapter in adapters] == [("q: ", ""), ("", "")]


@pytest.mark.parametrize(
    ("method_name", "compute_output", "rule"),
    [
        ("score_continuations", lambda prompt, index, request_count: [-1.0], "scores, one per continuation"),
        ("score_continuations", lambda prompt, index, request_count: [-index] * len(prompt.continuations), "order"),
        (
            "score_continuations",
            lambda prompt, index, request_count: [-request_count] * len(prompt.continuations),
            "batch",
        ),
        ("score_continuations", lambda prompt, index, request_count: [2] * len(prompt.continuations), "at most 0"),
        ("generate_texts", lambda prompt, index, request_count: 1, "a string per prompt"),
        (
            "compute_logits",
            lambda row, index, request_count: [0, request_count],
            "head output should not depend on its batch",
        ),
    ],
)
def test_conformance_check_covers_every_capability(method_name, compute_output, rule):
    def compute_batches(requests, *arguments):
        yield (
            range(len(requests)),
            [compute_output(request, index, len(requests)) for index, request in enumerate(requests)],
        )

    backend = LengthBackend()
    backend.score_continuations = lambda prompts: [
        (range(len(prompts)), [[0, *[-np.inf] * (len(prompt.continuations) - 1)] for prompt in prompts])
    ]
    evalharness.check_adapter(backend)
    setattr(backend, method_name, compute_batches)
    with pytest.raises(AssertionError, match=rule):
        evalharness.check_adapter(backend)
