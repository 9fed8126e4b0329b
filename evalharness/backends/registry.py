"""Resolves a model reference to a preset, and a preset's `adapter` name to a back end."""

import inspect
import logging
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from evalharness.backends.base import Backend
from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.files import require_path, resolve_relative_path
from evalharness.common.loaded_code import compute_loaded_digest
from evalharness.common.registry import Registry
from evalharness.common.safe_text import redact_secrets
from evalharness.common.schema import (
    STRING_AS_LIST,
    YAML_SUFFIXES,
    Schema,
    read_packaged_yaml,
    read_yaml,
    validate_schema,
)

# `matches_source` is called on the back ends in this order.
_BUILTIN_BACKENDS = {
    "hosted": "evalharness.backends.openai.backend:HostedBackend",
    "python": "evalharness.backends.python:PythonBackend",
    "elmo": "evalharness.backends.elmo.backend:ElmoBackend",
    "transformer": "evalharness.backends.transformers.factory:AutoTransformerBackend",
    "counts": "evalharness.backends.lexical.count_vectors:CountBackend",
    "word_vectors": "evalharness.backends.lexical.word_vectors:WordVectorBackend",
    "trained_vectors": "evalharness.training.backend:TrainedVectorBackend",
}
_SETTING_SEPARATOR = re.compile(r"\s*,\s*(?=\w+\s*=)")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_VECTOR_SUFFIXES = {".txt", ".vec", ".bin", ".gz", ".bz2", ".zip", ".kv", ".model"}
_CHECKPOINT_FILES = ("config.json", "adapter_config.json", "modules.json")
_plugin_names: dict[type, str] = {}


def _require_backend_type(value: Any) -> type[Backend]:
    if not (inspect.isclass(value) and issubclass(value, Backend)):
        raise TypeError("the object should be a subclass of evalharness.Backend")
    return value


BACKENDS = Registry("back end", "evalharness.backends", _BUILTIN_BACKENDS, _require_backend_type)


def _validate_backend_name(name: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"is an {build_unknown_name_error('back end', name, [*BACKENDS.builtins, *BACKENDS.plugins])}")
    return name


class Preset(Schema):
    """An entry in `adapters/*.yaml`, or a user's model file."""

    name: str | None = None
    description: str = ""
    adapter: Annotated[str, AfterValidator(_validate_backend_name)] | None = None
    source: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    trained_on: Annotated[list[str], STRING_AS_LIST] = Field(default_factory=list)


@cache
def load_presets() -> dict[str, Preset]:
    files = read_packaged_yaml("evalharness.presets").values()
    return {name: validate_schema(Preset, entry, name) for file in files for name, entry in file.items()}


def load_backend_type(name: str) -> type[Backend]:
    if name in BACKENDS.builtins:
        BACKENDS.reject_plugin(name)
    backend_type = BACKENDS[name]
    _plugin_names[backend_type] = name
    return backend_type


def compute_plugin_revision(backend_type: type) -> str | None:
    """Return a hash of the code of `backend_type`, or None if the loaded code is not the code in its files."""
    # Special methods are skipped, because `dataclass` generates them without a file.
    methods = [value for name, value in vars(backend_type).items() if inspect.isfunction(value) and name[:2] != "__"]
    if any(method.__code__.co_filename.startswith("<") for method in methods):
        return None
    if name := _plugin_names.get(backend_type):
        return compute_loaded_digest(BACKENDS.get_module_name(name), whole_package=True)
    return compute_loaded_digest(backend_type.__module__, whole_package=False)


def split_reference(model: str) -> tuple[str, dict[str, str]]:
    """Split `bert-base,pooling=cls` into its source and its settings."""
    reference, *assignments = _SETTING_SEPARATOR.split(model.strip())
    settings: dict[str, str] = {}
    for assignment in assignments:
        key, _, value = (part.strip() for part in assignment.partition("="))
        if settings.setdefault(key, value) != value:
            raise InputError(f"{reference}: '{key}' is set twice")
    return reference, settings


def resolve_preset(reference: str) -> Preset:
    """Return the preset for `reference`, which is a model file, a preset's name or a back end's source."""
    return _read_model_file(reference) if reference.lower().endswith(YAML_SUFFIXES) else _resolve_source(reference)


def _resolve_source(reference: str) -> Preset:
    path = Path(reference).expanduser()
    if preset := load_presets().get(reference.lower()):
        if path.is_file() or (path / "config.json").exists():
            raise InputError(
                f"'{reference}' is both a preset and a model in the working directory; "
                f"use ./{reference} for the local model, or rename it to use the preset"
            )
        return _merge_base_preset(preset)
    if path.suffix.lower() in YAML_SUFFIXES:
        raise InputError(f"{reference}: a model file's 'source' cannot be another model file")
    source = str(path) if reference and (path.is_file() or path.is_dir()) else reference
    if plugin_name := _find_plugin(source):
        return Preset(adapter=plugin_name, source=source)
    if path.suffix == ".py" and path.is_file():
        raise InputError(f"{reference}: specify a class or function in this file, as in {reference}:Name")
    if path.suffix == ".hdf5" and path.is_file():
        raise InputError(f"{reference}: for ELMo, specify the directory that contains this file and its options")
    if backend_name := _find_builtin(source):
        # A preset's metadata about a Hub model also applies under that model's Hub names.
        presets = (
            [] if path.exists() else [preset for preset in load_presets().values() if preset.adapter == backend_name]
        )
        hub_presets = (preset for preset in presets if _is_hub_name(source, preset))
        return next(hub_presets, Preset(adapter=backend_name)).model_copy(update={"source": source})
    if re.fullmatch(r"\w\w+:(?!//)[^,=]*", reference) and not path.exists():
        raise InputError(
            f"{reference}: no such file or directory, and no back end matches it; "
            "if it is a plug-in's source, check that plug-in's entry point in the group evalharness.backends"
        )
    if reference and not re.search("[,=]", reference):
        require_path(path)
    redacted_reference = re.sub("=.*", "=…", reference)  # the value may be a credential
    raise InputError(
        f"'{redacted_reference}' is not a model; append settings to a model as in bert-base,pooling=cls, "
        "or list them under 'settings' in a model file"
    )


def _is_hub_name(source: str, preset: Preset) -> bool:
    hub_id = preset.source.lower()
    return bool(_HUB_ID.fullmatch(hub_id)) and source.lower() in (hub_id, hub_id.partition("/")[2])


def _find_builtin(source: str) -> str | None:
    return next((name for name in BACKENDS.builtins if BACKENDS[name].matches_source(source)), None)


def _find_plugin(source: str) -> str | None:
    """Return the name of the plug-in that matches `source`. Raise `InputError` if another back end also applies."""
    if not (names := [name for name in sorted(BACKENDS.plugins) if _is_plugin_match(name, source)]):
        return None
    if builtin_name := _find_builtin(source):
        # Some built-in back ends match any file, directory or name. A plug-in overrides one only by a narrower match.
        placeholder = _create_placeholder(source)
        is_narrower = BACKENDS[builtin_name].matches_source(placeholder) and not _is_plugin_match(names[0], placeholder)
        if not is_narrower or _has_builtin_format(source):
            names.append(builtin_name)
    if len(names) > 1:
        raise InputError(
            f"'{redact_secrets(source)}' matches the back ends {' and '.join(map(repr, names))}; to choose one, pass "
            f"a model file with this 'source' and {' or '.join(repr(f'adapter: {name}') for name in names)}"
        )
    return names[0]


def _create_placeholder(source: str) -> str:
    """Return a source that has the same form as `source`, but identifies no model."""
    if (path := Path(source)).is_file() or path.is_dir():
        return __file__ if path.is_file() else str(Path(__file__).parent)
    return "placeholder:Placeholder" if ":" in source else "placeholder"


def _has_builtin_format(source: str) -> bool:
    """Return whether `source` is a vectors file, a transformers directory, a Hub id or a preset's Hub name."""
    if (path := Path(source)).is_file():
        return path.suffix.lower() in _VECTOR_SUFFIXES
    if path.is_dir():
        return any((path / name).exists() for name in _CHECKPOINT_FILES)
    return bool(_HUB_ID.fullmatch(source)) or any(_is_hub_name(source, preset) for preset in load_presets().values())


def _is_plugin_match(name: str, source: str) -> bool:
    try:
        return BACKENDS.load_plugin(name).matches_source(source)
    except InputError as error:
        message = str(error)
    except Exception as error:  # its message could quote a credential in `source`
        message = f"matches_source of the back end '{name}' raised {type(error).__name__}"
        message += "; declare it as a classmethod" * (not inspect.ismethod(BACKENDS[name].matches_source))
    logging.getLogger("evalharness").warning("Skipping a plug-in: %s", message)
    return False


def _read_model_file(reference: str) -> Preset:
    path = Path(reference).expanduser()
    preset = validate_schema(Preset, read_yaml(path), reference)

    def resolve_path(value: Any) -> Any:
        file, colon, attribute = str(value).partition(":")
        resolved_path = resolve_relative_path(file, path.parent.absolute())
        return value if resolved_path == file else f"{resolved_path}{colon}{attribute}"

    if not preset.source and (preset.adapter is None or load_backend_type(preset.adapter).needs_source):
        raise InputError(f"{reference}: 'source' is missing")
    settings = {key: resolve_path(value) if key == "corpus" else value for key, value in preset.settings.items()}
    updates = {"name": preset.name or path.stem, "source": resolve_path(preset.source), "settings": settings}
    return _merge_base_preset(preset.model_copy(update=updates))


def _merge_base_preset(preset: Preset) -> Preset:
    """Return `preset`, merged into the preset that its `source` resolves to if its `adapter` is not set."""
    if preset.adapter:
        return preset
    base_preset = _resolve_source(preset.source)
    updates = {
        "settings": base_preset.settings | preset.settings,
        "trained_on": base_preset.trained_on + preset.trained_on,
    }
    return base_preset.model_copy(
        update=updates | {"name": preset.name, "description": preset.description or base_preset.description}
    )
