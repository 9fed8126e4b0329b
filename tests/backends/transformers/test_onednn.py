import os
import runpy
from types import SimpleNamespace

import pytest
import torch

from evalharness.backends import devices, onednn

CAPACITY_VARIABLES = "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"


def get_capacities():
    return [os.environ.get(name) for name in CAPACITY_VARIABLES]


@pytest.fixture
def onednn_namespace(monkeypatch):
    """The globals of a new import of `onednn` on a processor with AVX-512, with an empty environment."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    return runpy.run_path(onednn.__file__)["select_onednn"].__globals__


def set_product_seconds(namespace, stock_seconds, onednn_seconds):
    namespace["timeit"] = lambda product, number: (
        stock_seconds if product.func is torch.nn.functional.linear else onednn_seconds
    )


def test_import_does_not_change_environment(onednn_namespace):
    runpy.run_path(devices.__file__)
    assert os.environ.keys() <= {"PYTEST_CURRENT_TEST"}


@pytest.mark.parametrize(
    ("stock_seconds", "onednn_seconds", "expected"), [(2, 1, True), (1.1, 1, False), (1, 2, False)]
)
def test_onednn_is_selected_only_if_clearly_faster(onednn_namespace, stock_seconds, onednn_seconds, expected):
    set_product_seconds(onednn_namespace, stock_seconds, onednn_seconds)
    assert not onednn_namespace["select_onednn"](torch.zeros(1, dtype=torch.float16))
    assert get_capacities() == [None, None]
    assert onednn_namespace["select_onednn"](torch.zeros(1)) == expected
    assert get_capacities() == ["32", "32"]


def test_onednn_is_not_selected_without_avx512(onednn_namespace, monkeypatch):
    set_product_seconds(onednn_namespace, 2, 1)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert not onednn_namespace["select_onednn"](torch.zeros(1))


@pytest.mark.parametrize(
    "operators",
    [{}, {"_linear_pointwise": lambda inputs: inputs}, {"_linear_pointwise": lambda inputs, *arguments: inputs}],
)
def test_stock_product_replaces_missing_or_changed_operator(onednn_namespace, monkeypatch, operators):
    set_product_seconds(onednn_namespace, 2, 1)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    assert onednn_namespace["apply_linear"](torch.ones(1, 3), torch.ones(2, 3)).tolist() == [[3, 3]]


def test_configured_cache_capacities_are_kept(onednn_namespace):
    os.environ.update(dict.fromkeys(CAPACITY_VARIABLES, "7"))
    onednn_namespace["select_onednn"](torch.zeros(1))
    assert get_capacities() == ["7", "7"]
