import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from evalharness.common.digests import compute_digest
from evalharness.common.gensim_process.environment import get_gensim_python
from tests import tiny_hub, tiny_models

REAL_DATA_DIRECTORY = Path(os.environ["EVALHARNESS_DATA"]).resolve() if os.environ.get("EVALHARNESS_DATA") else None

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real") and REAL_DATA_DIRECTORY is None:
        pytest.skip("EVALHARNESS_DATA is not set")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and REAL_DATA_DIRECTORY and "gpu" not in report.keywords:
        report.outcome, report.longrepr = "failed", f"skipped although EVALHARNESS_DATA is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def share_gensim_environment():
    """Install gensim once, instead of into each test's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVALHARNESS_GENSIM_PYTHON", get_gensim_python())
        yield


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Create a separate working directory and cache per test. Real data is available only through fixtures."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALHARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("EVALHARNESS_DATA", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("evalharness.common.safe_text._secrets", set())  # registered secrets are process-global


@pytest.fixture(scope="session")
def real_data_directory():
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def reference_directory():
    """The directory that contains `hub/datasets` and the reference vectors and scores."""
    return REAL_DATA_DIRECTORY.parent.parent


@pytest.fixture(scope="session")
def glove_vectors_path(reference_directory):
    return reference_directory / "vectors" / "glove.6B.50d.10k.txt.gz"


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return tiny_hub.build_datasets(tmp_path_factory.mktemp("hub"))


@pytest.fixture(scope="session")
def build_tiny_model(tmp_path_factory):
    """Return a function that saves a small, randomly initialised model of a family, and returns its directory."""
    root = tmp_path_factory.mktemp("models")

    def build_model(family, auto_class="AutoModel", **config):
        path = root / f"{family}-{compute_digest(auto_class, config)[:6]}"
        return path if path.exists() else tiny_models.save_model(family, path, auto_class, **config)

    return build_model


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
    return request.param


@pytest.fixture
def pin_probe_penalty(monkeypatch):
    """Use one L2 penalty: on separable data, rounding error determines which of the smallest penalties is selected."""
    monkeypatch.setattr("evalharness.protocols.probe.linear_probe.L2_PENALTIES", [0.01])


class CliResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The message for invalid input, which must be the last line, with exit status 2 and no traceback."""
        assert self.status == 2 and "Traceback" not in self.err and not self.out, self
        assert self.err.count("error: ") == 1 and self.err.splitlines()[-1].startswith("error: "), self
        return self.err.splitlines()[-1]


@pytest.fixture
def run_cli(capfd, monkeypatch):
    from evalharness.cli.app import main

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["evalharness", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CliResult(exit_info.value.code or 0, *capfd.readouterr())

    return run_command
