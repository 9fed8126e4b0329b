import os
import subprocess
import sys

SCRIPT = """
import importlib, logging, os, pkgutil

original_environment = dict(os.environ)
import evalharness.common

for module in pkgutil.walk_packages(evalharness.common.__path__, "evalharness.common."):
    if not module.name.endswith(".worker"):  # a script for another interpreter
        importlib.import_module(module.name)
assert dict(os.environ) == original_environment, os.environ.items() - original_environment.items()
assert not logging.root.handlers and logging.root.level == logging.WARNING
"""


def test_import_changes_neither_environment_nor_root_logger():
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH")}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
