"""Stored outputs are reused only if the code that runs is the code that produced them."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import evalharness
from tests.helpers import score_task
from tests.plugin_identity.sample_package import edit_file, unload_package

SUBCLASS = """
from sample.backend import Linear

class Inline(Linear):
    def encode_texts(self, texts, role):
        return super().encode_texts([float(text) + {shift} for text in texts], role)
"""


def test_unchanged_package_is_reused():
    result = score_task("linear", "custom.yaml")
    unload_package()
    assert result.provenance.key and score_task("linear", "custom.yaml").provenance == result.provenance


@pytest.mark.parametrize("module_name", ["__main__", "sample.constants"])
def test_class_without_source_file_is_not_cached(module_name):
    for shift in 1, 2:
        exec(SUBCLASS.format(shift=shift), namespace := {"__name__": module_name})
        assert score_task(namespace["Inline"], "custom.yaml").score == shift


@pytest.mark.slow
def test_fingerprint_of_class_in_script_covers_the_script():
    def get_fingerprint(shift):
        footer = f"SHIFT = {shift}\nimport evalharness\nprint(evalharness.load(Inline).fingerprint)"
        Path("script.py").write_text(SUBCLASS.format(shift="SHIFT") + footer)
        return subprocess.run([sys.executable, "script.py"], capture_output=True, check=True).stdout

    assert get_fingerprint(1) == get_fingerprint(1) != get_fingerprint(2)


@pytest.mark.parametrize("is_imported_by_user", [False, True])
@pytest.mark.parametrize(
    ("module_name", "old_text", "new_text"),
    [("backend", "OFFSET = 0", "OFFSET = 2"), ("metrics", "abs(", "2 * abs("), ("kind", "+ job", "+ 2 + job")],
)
def test_edit_after_import_does_not_poison_the_cache(is_imported_by_user, module_name, old_text, new_text):
    if is_imported_by_user:
        importlib.import_module(f"sample.{module_name}")
    else:
        score_task("linear,shift=1", "custom.yaml")
    edit_file(f"sample/{module_name}.py", old_text, new_text, unload=False)
    assert score_task("linear,shift=2", "custom.yaml").score == 2
    unload_package()
    assert score_task("linear,shift=2", "custom.yaml").score == 4


def test_reloaded_module_is_not_served_from_the_cache():
    assert score_task("linear,shift=2", "custom.yaml").score == 2
    edit_file("sample/constants.py", "1", "3", unload=False)
    assert score_task("linear,shift=2", "custom.yaml").score == 2
    importlib.reload(sys.modules["sample.constants"])
    assert score_task("linear,shift=2", "custom.yaml").score == 8


@pytest.mark.parametrize("source", ['text = """unterminated', "if x:\n        a\n    b\n", "\0"])
def test_file_that_does_not_tokenize_is_hashed(source):
    Path("sample/template.py").write_text(source)
    fingerprint = evalharness.load("linear").fingerprint
    edit_file("sample/template.py", source, f"x{source}")
    assert fingerprint and evalharness.load("linear").fingerprint not in (None, fingerprint)


def test_default_from_the_environment_is_in_the_fingerprint(monkeypatch):
    for shift in 1, 2:
        monkeypatch.setenv("SAMPLE_SHIFT", str(shift))
        assert score_task("linear", "custom.yaml").score == shift
