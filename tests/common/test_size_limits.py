"""Input that exceeds a documented size limit is rejected before it is processed."""

import gzip
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest

import evalharness
from evalharness.common import size_limits
from tests.helpers import ROOT_DIRECTORY, run_quietly

ROWS = {"text": [f"row {index}" for index in range(200)], "label": ["a", "b"] * 100}
NESTED_ALIASES = "".join(f"a{depth + 1}: &a{depth + 1} [{f'*a{depth}, ' * 10}]\n" for depth in range(12))


def test_every_limit_is_documented():
    page = (ROOT_DIRECTORY / "docs/limits.md").read_text("utf-8")
    documented_limits = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]+", page)}
    limits = {limit.max_size for limit in vars(size_limits).values() if isinstance(limit, size_limits.SizeLimit)}
    assert limits <= documented_limits


@pytest.mark.parametrize(
    ("name", "arguments"), [("big.csv", "run -m bow -t"), ("big.yaml", "run -m"), ("big.txt", "encode --out v.npy bow")]
)
def test_oversized_file_is_rejected_before_reading(run_cli, name, arguments):
    with Path(name).open("wb") as file:
        file.truncate(size_limits.FILE.max_size + 1)  # a sparse file
    assert re.search(
        f"{name} has more than the limit of 1,000,000(,000)? bytes", run_cli(*arguments.split(), name).error
    )


def test_limit_applies_to_decompressed_size(run_cli):
    Path("model.yaml").write_bytes(gzip.compress(b"source: bow\n" + b"#" * size_limits.YAML_FILE.max_size))
    assert "limit of 1,000,000 bytes" in run_cli("run", "-m", "model.yaml").error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"a0: &a0 x\n{NESTED_ALIASES}", "1,000,000 values"),
        ("tasks: &a [*a]", "recursive alias"),
        ("tasks: " + "[" * 2000 + "]" * 2000, "nested too deeply"),
    ],
    ids=["aliases", "loop", "depth"],
)
def test_unbounded_yaml_is_rejected(run_cli, content, message):
    Path("suite.yaml").write_text(content)
    assert message in run_cli("run", "-m", "bow", "-t", "suite.yaml").error


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["csv", "json", "parquet", "excel"])
def test_cell_limit_applies_to_every_format(run_cli, monkeypatch, writer):
    name = f"data.{writer}".replace("excel", "xlsx")
    getattr(pd.DataFrame(ROWS), f"to_{writer}")(name, index=writer == "json")
    monkeypatch.setattr(size_limits, "CELLS", size_limits.CELLS._replace(max_size=399))
    assert "limit of 399 cells" in run_cli("run", "-m", "bow", "-t", name).error
    monkeypatch.setattr(size_limits, "CELLS", size_limits.CELLS._replace(max_size=402))
    assert run_cli("run", "-m", "bow", "-t", name).status == 0


def test_cell_limit_applies_to_sparse_json_records(run_cli):
    Path("keys.jsonl").write_text("".join(json.dumps({f"key{index}": 1}) + "\n" for index in range(10_001)))
    assert "limit of 100,000,000 cells" in run_cli("run", "-m", "bow", "-t", "keys.jsonl").error


def test_cell_limit_ignores_styled_empty_cells(run_cli):
    pd.DataFrame(ROWS).to_excel("data.xlsx", index=False)
    workbook = openpyxl.load_workbook("data.xlsx")
    workbook.active["XFD20000"].number_format = "0.00"
    workbook.save("data.xlsx")
    assert run_cli("run", "-m", "bow", "-t", "data.xlsx").status == 0


def test_text_over_size_limit_is_rejected(run_cli):
    text = "word " * (size_limits.TEXT.max_size // 5) + "s"
    Path("data.csv").write_text(f"text,label\n{text},a\nshort,b\nother,b\nmore,a\n")
    error = run_cli("run", "-m", "bow", "-t", "data.csv").error
    assert "one of its texts" in error and "10,000,000 characters" in error
    with pytest.raises(evalharness.InputError, match="10,000,000 characters"):
        evalharness.load(lambda texts: [[1]] * len(texts)).encode([text])


@pytest.mark.slow
def test_class_count_over_limit_is_rejected(run_cli):
    Path("data.csv").write_text("text,label\n" + "".join(f"t{index},c{index // 2}\n" for index in range(20_002)))
    assert "limit of 10,000 classes" in run_cli("run", "-m", "bow", "-t", "data.csv").error


@pytest.mark.parametrize(
    ("setting", "limit"),
    [("lsa,dim", 10_000), ("word2vec,dim", 10_000), ("glove,window", 1000), ("nnlm,hidden", 10_000)],
)
def test_model_size_limit_is_exact(run_cli, setting, limit):
    assert run_cli("run", "-m", f"{setting}={limit + 1}").error.endswith(f"should be less than or equal to {limit}")
    assert evalharness.load(f"{setting}={limit}").settings[setting.partition(",")[2]] == limit


def test_probe_over_memory_limit_fails_before_encoding(monkeypatch):
    def encode_high_dimensional_vectors(texts):
        encoded_texts.extend(texts)
        return np.ones((len(texts), 50_000))

    encoded_texts = []
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2e9))
    pd.DataFrame({"text": [f"t{index}" for index in range(20_000)], "label": ["a", "b"] * 10_000}).to_csv("train.csv")
    pd.DataFrame(ROWS).to_csv("test.csv")
    [result] = run_quietly(encode_high_dimensional_vectors, evalharness.OwnData("test.csv", train="train.csv"))
    assert "needs about 4.0 GB, and the memory limit is 2.0 GB" in result.reason and len(encoded_texts) == 1
