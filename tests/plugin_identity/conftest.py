import sys
from pathlib import Path

import pytest

from tests.plugin_identity.sample_package import unload_package, write_package


@pytest.fixture(autouse=True)
def install_package(isolate_environment, monkeypatch):
    write_package()
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # bytecode is validated only by size and mtime in seconds
    unload_package()
    yield
    unload_package()
