"""The back end for a user's class, object or function."""

import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from evalharness.backends.base import SAMPLE_TEXT, Backend, RuntimeOptions, convert_to_vectors
from evalharness.backends.capabilities import EmbeddingBatch, TextRole, TokenEncoder
from evalharness.backends.hidden_settings import (
    find_sensitive_names,
    hide_value,
    is_credential_name,
    validate_setting_names,
)
from evalharness.common.arrays import Vectors, compute_squared_norms, is_dense
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError, ModelLoadError, NotApplicable, build_unknown_name_error, format_error
from evalharness.common.files import require_path
from evalharness.common.safe_text import redact_secrets

_IMPORT_PATH = re.compile(r"([\w.]+|.+\.py):[A-Za-z_][\w.]*")
_MAX_RELATIVE_DRIFT = 0.03  # relative to a vector's norm; bfloat16 rounding error is smaller


class PythonBackend(Backend):
    """Runs `target`, or else the object that `source` names. The settings are its keyword arguments."""

    description = "A Python class or function"
    batch_size = 256
    uses_role, needs_source = False, True
    unsupported_reasons: Mapping[type, str] = {TokenEncoder: "it has no encode_tokens method"}

    def __init__(self, source: str, settings: dict[str, Any], runtime: RuntimeOptions, target: Any = None) -> None:
        self._target = target = import_object(source) if source and target is None else target
        self.name = getattr(target, "__name__", type(target).__name__)
        super().__init__(source or self.name, {}, runtime)
        self._arguments = settings
        self._fingerprints: dict[str, str | None] = {}
        self._vector_size: int | None = None
        self._is_stability_checked = False
        if not callable(getattr(target, "encode", target)):
            raise InputError(f"{self.name} is not a model: it must have an encode(texts) method or be callable")
        self.hidden_settings, self.required_settings = inspect_settings(target, self.name, settings)

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return bool(_IMPORT_PATH.fullmatch(source)) and not os.path.exists(source)  # noqa: PTH110

    @cached_property
    def _model(self) -> Any:
        try:
            return self._target(**self._arguments) if inspect.isclass(self._target) else self._target
        except (Exception, SystemExit) as error:
            raise ModelLoadError(f"cannot create {self.name}: {format_error(error)}") from error

    def get_revision(self) -> str | None:
        # The model's code and weights cannot be located, so only the user can declare that they are unchanged.
        fingerprint = getattr(self._model, "fingerprint", None)
        fingerprint = fingerprint() if callable(fingerprint) else fingerprint
        return None if fingerprint is None else f"{self.source}@{redact_secrets(str(fingerprint))}"

    def get_settings(self) -> dict[str, Any]:
        return self._arguments

    def get_capabilities(self) -> frozenset[type]:
        # An instance can have methods that its class does not define, and instantiation may load weights.
        may_encode_tokens = inspect.isclass(self._target) or hasattr(self._target, "encode_tokens")
        return super().get_capabilities() - (set() if may_encode_tokens else {TokenEncoder})

    def get_fingerprint(self) -> str | None:
        if (base_fingerprint := super().get_fingerprint()) is None:
            return None
        if base_fingerprint not in self._fingerprints:  # a retrained model may declare a new fingerprint
            self._fingerprints[base_fingerprint] = self._compute_fingerprint(base_fingerprint)
        return self._fingerprints[base_fingerprint]

    def _compute_fingerprint(self, fingerprint: str) -> str | None:
        """Hash `fingerprint` with the vector of `SAMPLE_TEXT`, because two models can declare the same value."""
        try:
            sample_vectors = self._encode_batch([SAMPLE_TEXT])
        except (Exception, SystemExit):  # each task raises and reports the same error
            return None
        values = (
            sample_vectors[0] if is_dense(sample_vectors) else np.append(sample_vectors.data, sample_vectors.indices)
        )
        return compute_digest(fingerprint, type(self._model).__module__, [f"{value:.3g}" for value in values])

    def encode_texts(self, texts: list[str], role: TextRole) -> Iterator[tuple[range, EmbeddingBatch]]:
        for start in range(0, len(texts), self.batch_size):
            batch = texts[start : start + self.batch_size]
            vectors = self._encode_batch(list(batch))
            if len(batch) > 1 and not self._is_stability_checked:
                self._check_stability(batch, vectors)
            yield range(start, start + len(batch)), EmbeddingBatch(vectors)

    def encode_tokens(self, texts: list[str]) -> Iterator[tuple[range, list[tuple[Any, ...]]]]:
        if not hasattr(self._model, "encode_tokens"):
            raise NotApplicable(self.unsupported_reasons[TokenEncoder])
        for start in range(0, len(texts), self.batch_size):
            outputs = self._bind_arguments(self._model.encode_tokens)(texts[start : start + self.batch_size])
            # The engine copies the arrays of a plain tuple, because the model may reuse its buffers.
            yield range(len(texts))[start : start + self.batch_size], list(map(tuple, outputs))

    def _bind_arguments(self, method: Any) -> Any:
        return method if inspect.isclass(self._target) else partial(method, **self._arguments)

    def _encode_batch(self, texts: list[str]) -> Vectors:
        encode, text_count = self._bind_arguments(getattr(self._model, "encode", self._model)), len(texts)
        vectors = convert_to_vectors(encode(texts), text_count, self.name)
        self._vector_size = self._vector_size or vectors.shape[1]
        if vectors.shape[1] != self._vector_size:
            raise InputError(
                f"{self.name} returned vectors of size {self._vector_size}, then of size {vectors.shape[1]}"
            )
        return vectors

    def _check_stability(self, texts: list[str], vectors: Vectors) -> None:
        """Encode the shortest of `texts` again, unbatched. Pooled padding and active dropout both change its vector."""
        self._is_stability_checked = True
        index = min(range(len(texts)), key=lambda index: len(texts[index]))
        squared_drift = compute_squared_norms(self._encode_batch([texts[index]]) - vectors[[index]])[0]
        self.is_unstable = bool(squared_drift > _MAX_RELATIVE_DRIFT**2 * compute_squared_norms(vectors[[index]])[0])


def import_object(reference: str) -> object:
    """Import `package.module:Name`, searching the working directory first, or `path/file.py:Name`."""
    module_name, _, attribute = reference.rpartition(":")
    file = require_path(module_name).resolve() if module_name.endswith(".py") else None
    directory = str(file.parent if file else Path.cwd())
    if directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        module = importlib.import_module(file.stem if file else module_name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {module_name}: {format_error(error)}") from error
    if file and Path(module.__file__ or "").resolve() != file:
        raise InputError(f"cannot import {module_name}: another module is named '{file.stem}'; rename the file")
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        public_names = [name for name in dir(module) if not name.startswith("_")]
        raise build_unknown_name_error(f"name in {module_name}", attribute, public_names) from None


def inspect_settings(target: Any, model_name: str, settings: dict[str, Any]) -> tuple[dict[str, str], set[str]]:
    """Check `settings` against the signature of `target`. Return the hidden settings and the required names."""
    if not settings:
        return {}, set()
    is_class = inspect.isclass(target)
    signature = inspect.signature(target if is_class else getattr(target, "encode", target))
    parameters = signature.parameters
    validate_setting_names(model_name, settings, parameters)
    try:
        signature.bind(*([] if is_class else [[]]), **settings)
    except TypeError as error:  # omits the default values, which may have been read from the environment
        raise InputError(f"{model_name}({', '.join(parameters)}): {error}") from None
    hidden_settings = {name: hide_value(name, settings[name]) for name in find_sensitive_names(target, settings)}
    return hidden_settings, {name for name, parameter in parameters.items() if parameter.default is parameter.empty}


def parse_setting(name: str, text: str) -> Any:
    """Parse a command-line value as JSON, so that `dim=8` is a number. A credential's text is preserved."""
    try:
        value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
    is_altered_number = type(value) in (int, float) and str(value) != text
    return text if is_altered_number and is_credential_name(name) else value
