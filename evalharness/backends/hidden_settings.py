"""Redacts the settings of a custom, plug-in or hosted model that may be secret from files and messages."""

import ast
import hashlib
import inspect
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError

from evalharness.common.errors import InputError, build_unknown_name_error
from evalharness.common.safe_text import redact_secrets, register_secret

_VARIABLE_REFERENCE = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")
_ACCESS_SETTING = re.compile(r"api_?key|secret|password|(^|(access|auth|api|hf)_)token$", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile(r"secret|passw|passphrase|credential|auth|(key|token|pin|pwd)$", re.IGNORECASE)
_SECRET_PART = re.compile(r"(?<=:)[^\s:@/]+(?=@)|[^\s:@/?&=,;]{8,}")  # a URL's password, or any long token
_MAX_TRIVIAL_LENGTH = 3


def is_access_setting(name: str) -> bool:
    """Return whether `name` only grants access. Such a setting is not part of a model's identity."""
    return bool(_ACCESS_SETTING.search(name))


def is_credential_name(name: str) -> bool:
    """Return whether the setting `name` may contain a credential, regardless of its value."""
    return bool(_CREDENTIAL_NAME.search(name))


def get_variable_name(value: object) -> str | None:
    """Return NAME if `value` is `${NAME}`."""
    return match[1] if isinstance(value, str) and (match := _VARIABLE_REFERENCE.fullmatch(value)) else None


def expand_variables(value: Any) -> Any:
    """Replace each `${NAME}`, at any depth, with the environment variable's value."""
    if isinstance(value, dict):
        return {key: expand_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item) for item in value]
    if (variable_name := get_variable_name(value)) is None:
        return value
    if not os.environ.get(variable_name):
        raise InputError(f"a model setting is read from the environment variable {variable_name}, which is not set")
    return os.environ[variable_name]


def is_non_sensitive(name: str, value: Any, known_words: Collection[str]) -> bool:
    """Return whether every string in `value` is trivially short, one of `known_words`, or an existing path."""
    if is_credential_name(name):
        return value is None or isinstance(value, bool)
    if isinstance(value, dict):
        return all(
            is_non_sensitive(name, str(key), known_words) and is_non_sensitive(str(key), item, known_words)
            for key, item in value.items()
        )
    if isinstance(value, list):
        return all(is_non_sensitive(name, item, known_words) for item in value)
    if isinstance(value, str):
        return len(value) <= _MAX_TRIVIAL_LENGTH or value in known_words or os.path.exists(value)  # noqa: PTH110
    return value is None or isinstance(value, int | float)


def hide_value(name: str, value: Any) -> str:
    """Redact `value` from all later messages, and return a placeholder that distinguishes it from other values."""
    for text in _iterate_strings(value):
        for secret in (text, *_SECRET_PART.findall(text)):
            register_secret(secret)
    return _compute_placeholder(name, json.dumps(value, default=str))


def find_sensitive_names(target: Any, settings: Mapping[str, Any]) -> list[str]:
    """Return the names of the `settings` that may be secret. `target` is the class or function that accepts them."""
    known_words = _find_source_words(inspect.getmodule(target) or target) if settings else set()
    public_names = getattr(target, "public_settings", ())
    return [
        name
        for name, value in settings.items()
        if is_access_setting(name) or not (name in public_names or is_non_sensitive(name, value, known_words))
    ]


def mask_settings(target: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with a placeholder for each value that may be secret."""
    sensitive_names = find_sensitive_names(target, settings)
    return settings | {
        name: _compute_placeholder(name, json.dumps(settings[name], default=str)) for name in sensitive_names
    }


def validate_setting_names(model_name: str, names: Iterable[str], known_names: Collection[str]) -> None:
    if not all(name in known_names or re.fullmatch(r"[a-z_][a-z0-9_]*", name) for name in names):
        # The name is not shown: after a missing space or a stray comma, it contains the credential.
        raise InputError(
            f"{model_name}: a setting's name is not in lower case with digits and underscores; check its syntax"
        )


def parse_plugin_settings(
    target: type, schema: type[BaseModel], settings: Mapping[str, Any], model_name: str
) -> tuple[BaseModel, dict[str, str]]:
    """Return `settings` as a `schema`, and the placeholders of the hidden settings. Errors omit setting values."""
    validate_setting_names(model_name, settings, schema.model_fields)
    try:
        parsed_settings = schema.model_validate(settings, extra=schema.model_config.get("extra") or "forbid")
    except ValidationError as error:
        error_details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    else:
        parsed_values = parsed_settings.model_dump(mode="json", by_alias=True)
        sensitive_names = find_sensitive_names(
            target, {name: parsed_values.get(name, value) for name, value in settings.items()}
        )
        return parsed_settings, {name: hide_value(name, settings[name]) for name in sensitive_names}
    for name in find_sensitive_names(target, settings):  # a validator's message may quote the value
        hide_value(name, settings[name])
    name = "".join(map(str, error_details["loc"][:1]))
    if error_details["type"] == "extra_forbidden" and len(error_details["loc"]) == 1:
        raise InputError(f"{model_name}: {build_unknown_name_error('setting', name, schema.model_fields)}")
    raise InputError(f"{model_name}: invalid setting '{name}': {redact_secrets(error_details['msg'])}")


def choose_variable_name(name: str, value: str, model_index: int) -> str:
    """Return the environment variable from which a baseline will read a hidden setting."""
    for variable_name, variable_value in sorted(os.environ.items()):
        is_usable = is_credential_name(variable_name) and get_variable_name(f"${{{variable_name}}}")
        if is_usable and variable_value == value:
            return variable_name
    return re.sub(r"[^A-Z0-9]", "_", f"EVALHARNESS_SETTING_{name.upper()}") + f"_{model_index + 1}" * (model_index > 0)


@cache
def _compute_placeholder(name: str, serialized_value: str) -> str:
    # A slow hash, truncated to 32 bits, so that the placeholder does not help to guess a weak password.
    return "#" + hashlib.scrypt(serialized_value.encode(), salt=name.encode(), n=2**14, r=8, p=1, dklen=4).hex()


def _find_source_words(module: Any) -> set[str]:
    """Return the lower-case words that are string literals in `module`, such as the names of its options."""
    try:
        return _parse_source_words(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return set()


@cache
def _parse_source_words(source: str) -> set[str]:
    constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str) and re.fullmatch(r"[a-z_]{1,16}", value)}


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
