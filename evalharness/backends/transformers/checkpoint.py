"""Finds a model's files and revision, on disk or on the Hub, without importing transformers."""

import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from evalharness.backends.transformers.peft_files import PEFT_CONFIG, PEFT_WEIGHTS, get_config_overrides
from evalharness.common.digests import compute_digest, compute_file_digest
from evalharness.common.errors import InputError, ModelNotFoundError, format_error
from evalharness.common.hub import download_model_files, fetch_latest_commit
from evalharness.common.json_io import read_json

type ModelType = Literal["encoder", "language model", "classifier", "reader"]  # selects the auto class

_MODULE_FILES = ["modules.json", "sentence_*.json", "*Pooling/config.json", "*Normalize/config.json"]
_CONFIG_FILES = ["config.json", "config_sentence_*.json", PEFT_CONFIG, *_MODULE_FILES]
TOKENIZER_FILES = ["tokenizer_config.json", "tokenizer.json"]
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
# In the order in which transformers looks for them.
_LOADED_WEIGHT_PATTERNS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}  # by safetensors' names, then by torch's
_DTYPES |= {"Float": "float32", "Half": "float16", "BFloat16": "bfloat16"}
_IGNORED_PREFIXES = ("checkpoint-", ".", "runs", "onnx", "openvino", "optimizer", "README", "__pycache__")


@dataclass(frozen=True)
class Checkpoint:
    source: str
    directory: Path  # contains at least the model's JSON configuration files
    commit: str | None  # None for a local directory
    trust_remote_code: bool
    base: "Checkpoint | None" = None  # contains the weights, if this checkpoint is only a peft adapter

    @classmethod
    def from_source(cls, source: str, revision: str | None, trust_remote_code: bool) -> Self:
        checkpoint = cls._locate_source(source, revision, trust_remote_code)
        if checkpoint.peft_config:
            if checkpoint.commit:
                _fetch_files(source, checkpoint.commit, [*PEFT_WEIGHTS, *TOKENIZER_FILES])
            # As in transformers, an adapter on the Hub always applies to the base model that it names.
            if checkpoint.commit or not any(any(checkpoint.directory.glob(pattern)) for pattern in _WEIGHT_PATTERNS):
                checkpoint = replace(checkpoint, base=checkpoint._find_base_model())
        if not checkpoint.config and not checkpoint.read_config_file("modules.json"):
            raise InputError(f"{source} is not a transformers model: it has no config.json")
        return checkpoint

    @classmethod
    def _locate_source(cls, source: str, revision: str | None, trust_remote_code: bool) -> Self:
        if (directory := Path(source).expanduser()).is_dir():
            if revision:
                raise InputError(f"{source} is a directory, but 'revision' applies only to models on the Hub")
            return cls(str(directory.resolve()), directory.resolve(), None, trust_remote_code)
        directory = _fetch_files(source, revision, _CONFIG_FILES)
        return cls(source, directory, directory.name, trust_remote_code)

    def _find_base_model(self) -> Self:
        base_name = self.peft_config.get("base_model_name_or_path")
        if not base_name:
            raise InputError(f"{self.source}: {PEFT_CONFIG} has no 'base_model_name_or_path'")
        revision = None if Path(base_name).expanduser().is_dir() else self.peft_config.get("revision")
        try:
            base = self._locate_source(base_name, revision, self.trust_remote_code)
        except InputError as error:
            raise InputError(f"{self.source}: cannot find the base model in {PEFT_CONFIG}: {error}") from None
        if base.peft_config:
            raise InputError(
                f"{self.source}: its base model '{base_name}' also has an adapter; merge that adapter first"
            )
        return base

    @cached_property
    def peft_config(self) -> dict[str, Any]:
        return self.read_config_file(PEFT_CONFIG)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The contents of config.json, with the architecture and labels of a peft adapter's head."""
        config = self.select_by_file("config.json").read_config_file("config.json")
        if config and self.peft_config:
            return config | get_config_overrides(self.directory, self.peft_config, config)
        return config

    @property
    def architecture(self) -> str:
        return "".join((self.config.get("architectures") or [])[:1])

    @property
    def has_projection(self) -> bool:
        """Whether the text vector is the last token's, projected into a space shared with images, as in CLIP."""
        return self.config.keys() >= {"projection_dim", "text_config", "vision_config"}

    @cached_property
    def modules(self) -> list[dict[str, Any]]:
        """The sentence-transformers modules in modules.json."""
        return self.select_by_file("modules.json").read_config_file("modules.json") or []

    def read_dtype(self) -> str | None:
        """Return the dtype that transformers selects for `dtype="auto"`, or None if that requires a download."""
        if self.base:
            return self.base.read_dtype()
        if dtype := self.config.get("dtype") or self.config.get("torch_dtype"):
            return str(dtype)
        if not self.config:  # a pipeline without a transformer in its root directory
            return "float32"
        paths = (path for pattern in _LOADED_WEIGHT_PATTERNS for path in sorted(self.directory.glob(pattern)))
        return next(map(_read_weights_dtype, paths), None)

    def fetch_dtype(self) -> str:
        """Download the weights, and return their dtype. Without weights, return float32: loading reports the error."""
        checkpoint = self.base or self
        with suppress(InputError):
            for pattern in _LOADED_WEIGHT_PATTERNS if checkpoint.commit else ():
                _fetch_files(checkpoint.source, checkpoint.commit, [pattern])
                if dtype := self.read_dtype():
                    return dtype
        return "float32"

    def select_by_file(self, *file_names: str) -> "Checkpoint":
        """Return `base` if it is set and `directory` contains none of `file_names`, and otherwise this checkpoint."""
        return self if self.base is None or any((self.directory / name).exists() for name in file_names) else self.base

    def read_config_file(self, file_name: str) -> Any:
        """Return the contents of the JSON file `file_name`, or an empty dict if it does not exist."""
        return read_json(path, "utf-8") if (path := self.directory / file_name).exists() else {}

    @cached_property
    def revision(self) -> str:
        revision = self.commit or self._compute_directory_digest()
        return compute_digest(revision, self.base.revision) if self.base else revision

    def _compute_directory_digest(self) -> str:
        paths = [path.relative_to(self.directory) for path in sorted(self.directory.rglob("*")) if path.is_file()]
        paths = [path for path in paths if not path.parts[0].startswith(_IGNORED_PREFIXES)]
        return compute_digest({path.as_posix(): compute_file_digest(self.directory / path) for path in paths})

    @cached_property
    def loading_arguments(self) -> dict[str, Any]:
        is_offline = bool(self.commit) and fetch_latest_commit(self.source, "model") is None
        # The commit is pinned, so that the weights match the revision in the result.
        return {"revision": self.commit, "trust_remote_code": self.trust_remote_code, "local_files_only": is_offline}


def _read_weights_dtype(path: Path) -> str:
    """Return the dtype of the first floating-point tensor in `path`, without importing torch."""
    from safetensors import SafetensorError, safe_open

    type_names: list[str] = []
    with suppress(OSError, SafetensorError):  # loading reports a corrupt file
        if path.suffix == ".bin":  # the file starts with an uncompressed pickle, which names each storage class
            with path.open("rb") as file:
                type_names = re.findall(r"torch\n(\w+)Storage", file.read(2**16).decode("latin-1"))
        else:
            with safe_open(path, "numpy") as file:
                type_names = [file.get_slice(name).get_dtype() for name in file.keys()]  # noqa: SIM118
    return next((_DTYPES[name] for name in type_names if name in _DTYPES), "float32")


def _fetch_files(repository: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import errors
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    try:
        with disable_progress_bars():
            return download_model_files(repository, revision, patterns)
    except errors.GatedRepoError:
        raise InputError(f"'{repository}' is gated: accept its terms on the Hub, then run 'hf auth login'") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"'{repository}' has no revision '{revision}'") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ModelNotFoundError(f"'{repository}' is not a preset, a file, a directory or a model on the Hub") from None
    except Exception as error:
        cause = textwrap.shorten(format_error(error.__cause__ or error), 120)
        raise ModelNotFoundError(f"cannot fetch '{repository}' from the Hub, and it is not on disk ({cause})") from None
