import importlib
import sys
from pathlib import Path

import pytest

from evalharness.common.code_digest import compute_code_digest

SOURCE = '''"""A module."""

def scale(value):
    """Double `value`."""
    if value:
        value += 1
    return value * 2, "# text"  # a comment
'''


def hash_package(source, file_name="model.py"):
    """Write a package of one file, and hash it as a new process would."""
    Path("sample_package").mkdir(exist_ok=True)
    for path in Path("sample_package").glob("*.py"):
        path.unlink()
    Path("sample_package", file_name).write_text(source)
    sys.path[:] = dict.fromkeys([str(Path.cwd()), *sys.path])
    importlib.invalidate_caches()
    return compute_code_digest.__wrapped__("sample_package")


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("# a comment", "# another comment\n\n"),
        ("Double `value`.", "Multiply\n    `value`."),
        ('"""A module."""', ""),
        ("value * 2,", "value*2 ,"),
    ],
)
def test_digest_ignores_comments_docstrings_and_layout(old_text, new_text):
    assert hash_package(SOURCE.replace(old_text, new_text)) == hash_package(SOURCE)


@pytest.mark.parametrize(
    ("old_text", "new_text"), [("* 2", "* 3"), ("# text", "# other"), ("    return", "        return")]
)
def test_digest_changes_with_code(old_text, new_text):
    assert hash_package(SOURCE.replace(old_text, new_text)) != hash_package(SOURCE)


def test_digest_changes_when_a_file_moves():
    assert hash_package(SOURCE, "moved.py") != hash_package(SOURCE)


def test_module_without_source_is_rejected():
    with pytest.raises(ModuleNotFoundError, match=r"evalharness\.moved"):
        compute_code_digest("evalharness.common", "evalharness.moved")


def test_corrupt_memo_is_ignored():
    expected = hash_package(SOURCE)
    [memo_path] = Path("cache").rglob("digests/*.json")
    memo_path.write_text('"0123"')
    assert hash_package(SOURCE) == expected
