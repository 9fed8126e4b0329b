"""Finds a Python interpreter that can import gensim, and installs one with uv if there is none."""

import logging
import os
import shutil
import subprocess
import sys
import textwrap
from importlib import metadata, util
from pathlib import Path

from filelock import FileLock

from evalharness.common.errors import InputError
from evalharness.common.files import get_cache_directory

_PYTHON_VARIABLE = "EVALHARNESS_GENSIM_PYTHON"
INTERPRETER_HINT = f"set {_PYTHON_VARIABLE} to an interpreter that has gensim"
_GENSIM_VERSION = "4.4.0"
_PYTHONS_WITH_WHEELS = ">=3.10,<3.14"


def _is_gensim_importable() -> bool:
    return util.find_spec("gensim") is not None


def get_gensim_version() -> str:
    """Return the gensim version that this process can import, or else `_GENSIM_VERSION`."""
    return metadata.version("gensim") if _is_gensim_importable() else _GENSIM_VERSION


def require_gensim_import(feature: str) -> None:
    """Raise `InputError` unless gensim is importable in this process, which `feature` needs."""
    if not _is_gensim_importable():
        raise InputError(
            f"{feature} needs gensim in this environment, and PyPI has no wheel of it for Python 3.14 or later; "
            "in a conda environment with Python 3.14, run 'conda install -c conda-forge gensim'"
        )


def get_gensim_python(reinstall: bool = False) -> str:
    """Return the interpreter's path. `reinstall` recreates the cached environment, if it is in use."""
    if configured_python := os.environ.get(_PYTHON_VARIABLE):
        return configured_python
    if _is_gensim_importable():
        return sys.executable
    directory = get_cache_directory().absolute() / "environments" / f"gensim-{_GENSIM_VERSION}"
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    marker_path = directory / "installed"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if reinstall or not (marker_path.exists() and python.exists()):
            logging.getLogger("evalharness").warning("Installing gensim %s into %s", _GENSIM_VERSION, directory)
            shutil.rmtree(directory, ignore_errors=True)
            _run_uv(directory, "venv", "--no-project", "--python", _PYTHONS_WITH_WHEELS, str(directory))
            _run_uv(directory, "pip", "install", "--no-build", "--python", str(python), f"gensim=={_GENSIM_VERSION}")
            marker_path.touch()
    return str(python)


def _run_uv(directory: Path, *arguments: str) -> None:
    from uv import find_uv_bin

    # Not in the caller's working directory, whose uv.toml or pyproject.toml could redirect the installation.
    command = [find_uv_bin(), "--quiet", "--directory", str(directory.parent), *arguments]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if process.returncode:
        message = f"cannot install gensim {_GENSIM_VERSION} under Python {_PYTHONS_WITH_WHEELS}"
        raise InputError(f"{message} ({textwrap.shorten(process.stderr, 300)}); {INTERPRETER_HINT}")
