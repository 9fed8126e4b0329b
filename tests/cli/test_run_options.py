"""Each field of `RunOptions` is a flag of `run`, a key of a run file and a keyword of `evalharness.run`."""

import inspect
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

import evalharness
from evalharness.config import RunOptions

NON_DEFAULT_VALUES = {
    "protocol": "prompt",
    "shots": 2,
    "split": "test",
    "limit": 30,
    "train_limit": 40,
    "seed": 5,
    "seeds": 3,
    "save_models": True,
    "shortcuts": True,
    "contamination": Path("corpus.txt"),
    "out": Path("scores"),
    "data_dir": Path("datasets"),
    "device": "cuda:1",
    "dtype": "bfloat16",
    "batch_size": 8,
}
# The last valid and the first invalid value at each bound.
BOUNDS = [
    ("shots", 0, -1),
    ("limit", 1, 0),
    ("train_limit", 1, 0),
    ("seed", 0, -1),
    ("seed", 2**31 - 1, 2**31),
    ("seeds", 1, 0),
    ("seeds", 100, 101),
    ("batch_size", 1, 0),
]


@pytest.fixture(params=["flag", "run_file"])
def run_with_option(request, run_cli):
    """Return a function that invokes `evalharness run` with one option, as a flag or as a key of a run file."""

    def run_command(name, value):
        if request.param == "flag":
            flag = f"--{name.replace('_', '-')}"
            return run_cli("run", "-m", "bow", flag if value is True else f"{flag}={value}")
        content = {"models": ["bow"], name: str(value) if isinstance(value, Path) else value}
        Path("run.yaml").write_text(yaml.safe_dump(content))
        return run_cli("run", "--config", "run.yaml")

    return run_command


@pytest.fixture
def planned_options(monkeypatch):
    """The validated options of each run. `build_plan` is mocked to return an empty plan."""
    recorded_options = []

    def record_options(adapters, tasks, options):
        recorded_options.append(options)
        return []

    monkeypatch.setattr("evalharness.runner.execute.build_plan", record_options)
    return recorded_options


def test_cases_cover_every_option_and_bound():
    assert list(NON_DEFAULT_VALUES) == [option.name for option in fields(RunOptions)]
    bounded_names = [option.name for option in fields(RunOptions) for _ in option.metadata["constraints"]]
    assert [name for name, _, _ in BOUNDS] == bounded_names


def test_api_has_the_same_keywords_and_defaults():
    parameters = inspect.signature(evalharness.run).parameters
    for option in fields(RunOptions):
        assert str(parameters[option.name].default) == str(option.default), option.name


@pytest.mark.parametrize(("name", "value"), [*NON_DEFAULT_VALUES.items(), *(bound[:2] for bound in BOUNDS)])
def test_valid_option_reaches_the_runner(run_with_option, planned_options, name, value):
    assert run_with_option(name, value).status == 0
    assert planned_options == [RunOptions(**{name: value})]


@pytest.mark.parametrize(
    ("name", "value"), [*((name, value) for name, _, value in BOUNDS), ("device", "gpu"), ("dtype", "int8")]
)
def test_out_of_range_option_is_rejected(run_with_option, planned_options, name, value):
    assert f"{name}={value!r}" in run_with_option(name, value).error
    assert planned_options == []
