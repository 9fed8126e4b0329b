"""Trains a model on a user's corpus, and saves it as a file that `run` accepts."""

import json
import os
import re
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.registry import Preset, load_backend_type, load_presets
from evalharness.common import progress
from evalharness.common.digests import compute_file_digest, get_library_versions
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.files import require_path, require_writable, write_atomically
from evalharness.inference.loading import resolve_model


def train(method: str, corpus: str | Path, out: str | Path, *, quiet: bool = False) -> dict[str, Any]:
    """Train word vectors, count vectors or a topic model.

    Args:
        method: A trainable preset, with any settings after commas, as in "word2vec,dim=50".
        corpus: A text file with one text per line, or a table with a text column.
        out: The model file: `.bin`, `.vec` or `.txt` for word vectors, and `.npz` for counts and topics.
        quiet: Whether to hide the progress output.

    Returns:
        The training record (settings, digests, library versions and sizes), which is also written to `{out}.json`.

    Raises:
        InputError: If an argument is invalid, or a file that `train` did not write would be overwritten.
    """
    preset_name = method.partition(",")[0].strip().lower()
    corpus, out = require_path(corpus), Path(out).expanduser()
    if preset_name not in (presets := load_presets()) or not _is_trainable(presets[preset_name]):
        trainable_names = [name for name in presets if _is_trainable(presets[name])]
        raise build_unknown_name_error("method", preset_name, trainable_names)
    backend = resolve_model(reference := f"{method},corpus={corpus}", RuntimeOptions()).engine.backend
    if "workers" in backend.get_settings() and "workers" not in method:
        backend = resolve_model(f"{reference},workers={os.cpu_count() or 1}", RuntimeOptions()).engine.backend
    if out.suffix.lower() not in backend.output_suffixes or out.is_dir():
        suffixes = " or ".join(backend.output_suffixes)
        raise InputError(f"{out}: for {preset_name}, --out should be a file ending in {suffixes}")
    if out.exists() and out.samefile(corpus):
        raise InputError(f"--out {out} is the corpus; set --out to another path")
    _require_replaceable(out, record_path := Path(f"{out}.json"))
    require_writable(record_path)
    with nullcontext() if quiet else progress.show_progress():
        start_time = time.perf_counter()
        corpus_digest = compute_file_digest(corpus)
        record = {"method": preset_name, "settings": backend.get_settings(), "corpus_digest": corpus_digest}
        record |= {"libraries": get_library_versions("evalharness", *backend.libraries)} | backend.train_model(out)
        record |= {"model_digest": compute_file_digest(out), "seconds": round(time.perf_counter() - start_time, 1)}
    with write_atomically(record_path) as file:
        file.write(json.dumps(record, indent=1, ensure_ascii=False).encode() + b"\n")
    return record


def _is_trainable(preset: Preset) -> bool:
    """Return whether the back end of `preset` has `train_model(path)`, which implies `output_suffixes`."""
    return preset.adapter is not None and hasattr(load_backend_type(preset.adapter), "train_model")


def _require_replaceable(model_path: Path, record_path: Path) -> None:
    """Raise `InputError` if `model_path` or `record_path` exists and was not written by `train`."""
    has_record = record_path.is_file() and record_path.read_bytes().startswith(b'{\n "method":')
    protected_paths = [] if has_record else [model_path, record_path]
    if has_record and model_path.exists():
        # Records of earlier releases have no digest.
        match = re.search(rb'"model_digest": "(\w+)"', record_path.read_bytes())
        protected_paths = [model_path] if match and match[1].decode() != compute_file_digest(model_path) else []
    for path in filter(Path.exists, protected_paths):
        raise InputError(f"{path} was not written by 'train', and would be overwritten; set --out to another path")
