"""Selects the back end for a transformers checkpoint or a sentence-transformers repository."""

import re
from pathlib import Path
from typing import Any

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.transformers.backend import TransformerBackend
from evalharness.backends.transformers.declaration import read_declaration
from evalharness.backends.transformers.encoder import TransformerSettings, find_checkpoint
from evalharness.backends.transformers.sentence_transformer import SentencePipelineBackend
from evalharness.common.errors import InputError
from evalharness.common.schema import validate_schema

_INVALID_HUB_ID = re.compile(r"^$|[,=]|^[./~]|\\|/.*/|/$|\.(txt|vec|bin|gz|bz2|zip|kv|model|npz|py)$", re.IGNORECASE)


class AutoTransformerBackend(TransformerBackend):
    """Creates the back end that a checkpoint needs, as `transformers.AutoModel` creates a model."""

    def __new__(cls, source: str, settings: dict[str, Any], runtime: RuntimeOptions) -> Any:
        checkpoint = find_checkpoint(source, settings)
        parsed_settings = validate_schema(TransformerSettings, settings, source)
        if (
            not read_declaration(checkpoint).needs_library
            or parsed_settings.pooling is not None
            or parsed_settings.layer != -1
        ):
            return TransformerBackend(source, settings, runtime, checkpoint)
        if parsed_settings.chunks:
            raise InputError(f"{source} uses a sentence-transformers pipeline, so chunks=true also requires 'pooling'")
        return SentencePipelineBackend(source, settings, runtime, checkpoint)

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return Path(source).is_dir() if source and Path(source).exists() else not _INVALID_HUB_ID.search(source)
