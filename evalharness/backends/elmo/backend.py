"""The ELMo back end, which reads the published HDF5 weights."""

from functools import cached_property
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from evalharness.backends.base import Backend, RuntimeOptions, validate_layer
from evalharness.backends.capabilities import Batches, EmbeddingBatch, TextRole, TokenVectors
from evalharness.backends.elmo.config import ElmoConfig
from evalharness.backends.lexical.tokenization import MOSES_WORD, SPACED_WORD, build_offsets
from evalharness.common.arrays import Array
from evalharness.common.digests import compute_digest, compute_file_digest
from evalharness.common.downloads import download_file
from evalharness.common.errors import InputError, ModelLoadError, format_error
from evalharness.common.files import require_path
from evalharness.common.json_io import read_json
from evalharness.common.schema import Layer, Schema, validate_schema

if TYPE_CHECKING:
    from evalharness.backends.elmo.model import Elmo

_FILE_NAMES = ("options.json", "weights.hdf5")


class ElmoSettings(Schema):
    layer: Layer | None = None  # None selects the mean of all layers
    state: Literal["warm", "zero"] = "warm"
    pretokenized: bool = False


class ElmoBackend(Backend):
    """The source is a directory, or the common URL prefix of the options file and the weights file."""

    settings_type = ElmoSettings
    settings: ElmoSettings
    name = description = "ELMo"
    libraries = ("torch", "h5py", "regex")
    batch_size = 256  # large, because each time step reads all of an LSTM's weights
    needs_source, has_content_revision, uses_role = True, True, False

    def __init__(self, source: str, settings: dict[str, Any], runtime: RuntimeOptions) -> None:
        if util.find_spec("h5py") is None:
            raise InputError(
                "ELMo needs h5py, which is not installed automatically on Python 3.15 or later; "
                "run 'pip install h5py', or use Python 3.14 if pip finds no wheel"
            )
        super().__init__(source, settings, runtime)
        self._word_pattern = SPACED_WORD if self.settings.pretokenized else MOSES_WORD
        self._dtype = runtime.dtype or "float32"  # the dtype of the published weights

    @classmethod
    def matches_source(cls, source: str) -> bool:
        return bool(source) and Path(source).is_dir() and any(Path(source).glob("*.hdf5"))

    @cached_property
    def _paths(self) -> list[Path]:
        if self.source.startswith(("https://", "http://")):
            return [download_file(self.source + file_name) for file_name in _FILE_NAMES]
        directory = require_path(self.source)
        matches = [sorted(directory.glob(f"*{file_name}")) for file_name in _FILE_NAMES]
        if [len(paths) for paths in matches] != [1, 1]:
            raise InputError(f"{directory}: an ELMo directory should contain one *options.json and one *weights.hdf5")
        return [path.absolute() for [path] in matches]

    @cached_property
    def _config(self) -> ElmoConfig:
        config = validate_schema(ElmoConfig, read_json(self._paths[0]), str(self._paths[0]))
        validate_layer(self.name, self.settings.layer, config.lstm.n_layers, "the word embeddings")
        return config

    def get_settings(self) -> dict[str, Any]:
        # The paths of stored float32 results derive from settings without a dtype.
        return super().get_settings() | ({} if self._dtype == "float32" else {"dtype": self._dtype})

    def get_revision(self) -> str:
        return self._revision

    @cached_property
    def _revision(self) -> str:
        return compute_digest([compute_file_digest(path) for path in self._paths])

    @property
    def layer_count(self) -> int:  # type: ignore[override]
        return 1 + self._config.lstm.n_layers if self.settings.layer == "all" else 1

    def prepare(self) -> None:
        _ = self._config

    @cached_property
    def model(self) -> "Elmo":
        from evalharness.backends.devices import choose_device
        from evalharness.backends.elmo.model import Elmo

        try:
            self.device = str(choose_device(self.runtime.device))
            return Elmo(self._config, self._paths[1], self.device, self._dtype)
        except (OSError, KeyError, InputError) as error:
            raise ModelLoadError(f"cannot load {self._paths[1]}: {format_error(error)}") from None

    def load_weights(self, capability: type) -> None:
        _ = self.model.warm_state if self.settings.state == "warm" else self.model

    def encode_tokens(self, texts: list[str]) -> Batches[list[TokenVectors]]:
        offsets = [build_offsets(match.span() for match in self._word_pattern.finditer(text)) for text in texts]
        sentences = list(map(self._word_pattern.findall, texts))
        for indices, outputs in self.model.run_batches(sentences, self.settings.state == "warm", self.batch_size):
            vectors = map(self._select_layer, outputs)
            yield indices, list(map(TokenVectors, vectors, (offsets[index] for index in indices)))

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch]:
        sentences = list(map(self._word_pattern.findall, texts))
        for indices, outputs in self.model.run_batches(sentences, self.settings.state == "warm", self.batch_size):
            means = [vectors.sum(axis=0) / max(len(vectors), 1) for vectors in map(self._select_layer, outputs)]
            yield indices, EmbeddingBatch(np.stack(means))

    def _select_layer(self, layers: Array) -> Array:
        layer = self.settings.layer
        return layers.mean(axis=0) if layer is None else np.hstack(list(layers)) if layer == "all" else layers[layer]
