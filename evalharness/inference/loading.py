"""Creates an adapter from a model reference, a class, an object or a function."""

import inspect
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from evalharness.backends.base import Backend, RuntimeOptions, is_builtin
from evalharness.backends.capabilities import TextRole
from evalharness.backends.hidden_settings import expand_variables, get_variable_name, is_access_setting
from evalharness.backends.python import PythonBackend, import_object, inspect_settings, parse_setting
from evalharness.backends.registry import load_backend_type, load_presets, resolve_preset, split_reference
from evalharness.common.errors import InputError, ModelNotFoundError, format_error, format_suggestion
from evalharness.common.safe_text import redact_secrets
from evalharness.common.schema import validate_schema
from evalharness.inference.adapter import Adapter

_PREFIX_SETTINGS: dict[TextRole, str] = {"query": "query_prefix", "document": "document_prefix"}


def load(
    model: object, *, device: str | None = None, dtype: str | None = None, batch_size: int | None = None
) -> Adapter:
    """Find a model, and validate its settings and files. Weights are loaded on first use.

    Args:
        model: A preset, Hub id, path or `module:Name`, with any settings after commas; a class, object or function
            that encodes texts; or a subclass or instance of `Backend` or `Adapter`.
        device: A torch device, or "auto".
        dtype: "float32", "float16" or "bfloat16"; by default, the checkpoint's on a CUDA GPU, and else float32.
        batch_size: The maximum number of inputs per batch.

    Returns:
        The model's adapter.

    Raises:
        InputError: If the model is not found, or a setting, option or file is invalid.
    """
    options = {"device": device, "dtype": dtype, "batch_size": batch_size}
    adapter = resolve_model(model, validate_schema(RuntimeOptions, options, "invalid option"))
    adapter.engine.owns_backend = False  # a run must not close a model that the caller owns
    adapter.engine.backend.prepare()
    return adapter


def resolve_model(model: object, runtime: RuntimeOptions) -> Adapter:
    """Find `model` and validate its settings, without loading anything."""
    if isinstance(model, Adapter | Backend):
        return _wrap_instance(model, runtime)
    adapter = _resolve_reference(model, runtime) if isinstance(model, str | Path) else _wrap_object(model, {}, runtime)
    adapter.reload = partial(resolve_model, model)
    return adapter


def _wrap_instance(model: Adapter | Backend, runtime: RuntimeOptions) -> Adapter:
    """Return `model` as an adapter, recreated if `runtime` differs from the options that it was created with."""
    if isinstance(model, Backend):
        model = Adapter(model)
    if not hasattr(model, "engine"):
        raise InputError(f"{type(model).__name__} subclasses Adapter, so it must call super().__init__(backend)")
    backend = model.engine.backend
    options = runtime.model_dump(include=set(RuntimeOptions.model_fields), exclude_none=True)
    changed_options = {name: value for name, value in options.items() if getattr(backend.runtime, name) != value}
    # Count and word vectors have no such options, and may be fitted.
    if not (changed_options and backend.is_cacheable):
        return model
    if model.reload is None:
        raise InputError(
            f"{model.name} is already loaded, so the option '{next(iter(changed_options))}' cannot be applied"
        )
    adapter = model.reload(backend.runtime.model_copy(update=changed_options))
    adapter.name, adapter.engine.uses_cache = model.name, model.engine.uses_cache
    return adapter


def _wrap_object(target: Any, settings: dict[str, Any], runtime: RuntimeOptions, source: str = "") -> Adapter:
    if isinstance(target, Adapter | Backend):
        if settings:
            raise InputError(f"an instance of {type(target).__name__} accepts no settings; specify its class instead")
        return copy(_wrap_instance(target, runtime))
    if not (inspect.isclass(target) and issubclass(target, Adapter | Backend)):
        return _take_ownership(Adapter(PythonBackend(source, settings, runtime, target)))
    if issubclass(target, Backend):
        return _take_ownership(Adapter(_call_constructor(target, "", settings, runtime)))
    hidden_settings, required_settings = inspect_settings(target, target.__name__, settings)
    adapter = _wrap_instance(_call_constructor(target, **settings), runtime)
    backend = adapter.engine.backend
    backend.hidden_settings = {**backend.hidden_settings, **hidden_settings}
    backend.required_settings = required_settings
    return _take_ownership(adapter)


def _take_ownership(adapter: Adapter) -> Adapter:
    adapter.engine.owns_backend = True
    return adapter


def _call_constructor(cls: type[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Return `cls(*arguments, **keywords)`. An error in a plug-in becomes an `InputError` without secrets."""
    if is_builtin(cls):
        return cls(*arguments, **keywords)
    try:
        return cls(*arguments, **keywords)
    except InputError as error:
        raise InputError(redact_secrets(str(error))) from None
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot create {cls.__name__}: {format_error(error)}") from None


def _resolve_reference(model: str | Path, runtime: RuntimeOptions) -> Adapter:
    reference, inline_settings = split_reference(str(model))
    if isinstance(model, Path) and reference in load_presets():
        reference = f"./{reference}"
    preset, model_name = resolve_preset(reference), inline_settings.pop("name", None)
    unexpanded_settings = preset.settings | inline_settings
    settings = expand_variables(unexpanded_settings)
    prefixes = {role: settings.pop(key, None) for role, key in _PREFIX_SETTINGS.items()}
    try:
        if (backend_type := load_backend_type(str(preset.adapter))) is PythonBackend:
            target = import_object(preset.source)
            if not hasattr(target, "settings_type"):  # a model file's values already have their types
                unparsed_keys = [
                    key for key in settings if key in inline_settings or get_variable_name(unexpanded_settings[key])
                ]
                settings |= {key: parse_setting(key, settings[key]) for key in unparsed_keys}
            adapter = _wrap_object(target, settings, runtime, preset.source)
        else:
            adapter = _take_ownership(Adapter(_call_constructor(backend_type, preset.source, settings, runtime)))
    except ModelNotFoundError as error:
        suggestion = format_suggestion(preset.source, [] if reference.lower() in load_presets() else load_presets())
        raise InputError(f"unknown model '{preset.source}'.{suggestion}" if suggestion else str(error)) from None
    # A space follows each prefix, because a setting on the command line cannot end in a space.
    if prefixes := {role: f"{str(text).rstrip()} ".lstrip() for role, text in prefixes.items() if text is not None}:
        if not adapter.engine.owns_backend:
            adapter.engine.backend = copy(adapter.engine.backend)
        adapter.engine.backend.prefixes = {**adapter.engine.backend.prefixes, **prefixes}
    assignments = [
        f"{key}={value if get_variable_name(value) else adapter.hidden_settings.get(key, value)}"
        for key, value in inline_settings.items()
        if not is_access_setting(key)
    ]
    adapter.name = model_name or ",".join([preset.name or reference, *assignments])
    adapter.source, adapter.trained_on = preset.source or reference, preset.trained_on or adapter.trained_on
    adapter.description = preset.description or adapter.description
    return adapter
