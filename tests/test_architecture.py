"""The structural rules of docs/architecture.md, and the public API's documentation."""

import ast
import inspect
import re
import subprocess
import sys
from dataclasses import fields

import pytest

import evalharness
import evalharness.plugins
from evalharness.config import RunOptions
from evalharness.kinds.registry import KINDS
from scripts.write_api_reference import REFERENCE_PATH, get_parameters, iterate_public_objects, render_reference
from tests.helpers import ROOT_DIRECTORY

PACKAGE_DIRECTORY = ROOT_DIRECTORY / "evalharness"
PUBLIC_OBJECTS = dict([*iterate_public_objects(evalharness), *iterate_public_objects(evalharness.plugins)])


def find_kind_branches(source):
    """Return the line of each comparison, pattern or lookup table that contains the name of a task kind."""

    def has_kind_name(node):
        # "choice" is also a template field, and "classification" a head type.
        names = [
            name for name in KINDS.builtins if name not in ("choice", "classification") or "kind" in ast.unparse(node)
        ]
        return any(isinstance(child, ast.Constant) and child.value in names for child in ast.walk(node))

    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if (isinstance(node, ast.Compare | ast.MatchValue) and has_kind_name(node))
        or (isinstance(node, ast.Dict) and any(map(has_kind_name, filter(None, node.keys))))
    ]


def test_no_module_outside_kinds_branches_on_a_kind_name():
    assert find_kind_branches('a = kind == "choice"\nb = {"span": 1}\nc = "span"') == [1, 2]
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if path.parent.name != "kinds"]
    assert {path.name: lines for path in paths if (lines := find_kind_branches(path.read_text("utf-8")))} == {}


def test_subpackage_initializers_have_no_code():
    for path in PACKAGE_DIRECTORY.glob("*/**/__init__.py"):
        assert [type(node) for node in ast.parse(path.read_text("utf-8")).body] == [ast.Expr], path


def test_run_takes_every_option_with_its_default():
    parameters = inspect.signature(evalharness.run).parameters
    assert parameters.keys() - {"models", "tasks", "distributed", "quiet"} == {
        field.name for field in fields(RunOptions)
    }
    assert all(str(parameters[field.name].default) == str(field.default) for field in fields(RunOptions))


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "evalharness", "--help"]
    imported_names = set(re.findall(r"\| +(\w+)", subprocess.run(command, capture_output=True, text=True).stderr))
    assert "typer" in imported_names and imported_names.isdisjoint({"numpy", "pydantic", "yaml", "torch"})


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_object_is_documented(name):
    value = PUBLIC_OBJECTS[name]
    assert value.__doc__
    if not inspect.isclass(value):
        documented_names = re.findall(r"(?m)^ {4}\**(\w+): ", inspect.getdoc(value).partition("Args:")[2])
        assert {parameter.name for parameter in get_parameters(value)} <= set(documented_names)
        assert value.__annotations__["return"] is None or re.search("Returns:|Yields:", value.__doc__)
        assert "raise " not in inspect.getsource(value) or "Raises:" in value.__doc__


def test_api_reference_is_current():
    assert REFERENCE_PATH.read_text("utf-8") == render_reference(), "run 'make api-reference'"
