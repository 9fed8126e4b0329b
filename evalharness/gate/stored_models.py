"""A model's reference in a baseline, in which each hidden setting is read from an environment variable."""

import logging
import os

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.hidden_settings import (
    choose_variable_name,
    get_variable_name,
    is_access_setting,
    is_credential_name,
)
from evalharness.backends.registry import split_reference
from evalharness.inference.adapter import Adapter
from evalharness.inference.loading import resolve_model


def format_stored_reference(model: str, adapter: Adapter, model_index: int) -> str:
    """Return `model`, which resolved to `adapter`, without the values of its hidden settings."""
    reference, settings = split_reference(model)
    for name, value in list(settings.items()):
        if name not in adapter.hidden_settings or get_variable_name(value):
            continue
        if is_access_setting(name) and name not in adapter.required_settings:
            del settings[name]
            continue
        variable_name = choose_variable_name(name, value, model_index)
        settings[name] = f"${{{variable_name}}}"
        logging.getLogger("evalharness").warning(
            "The baseline does not store the setting '%s'; check reads it from %s", name, variable_name
        )
    return _join_reference(reference, settings)


def omit_unset_credentials(model: str) -> tuple[str, list[str]]:
    """Return `model` without the optional credentials whose variables are unset, and those variables' names."""
    reference, settings = split_reference(model)
    variable_names = {name: get_variable_name(value) for name, value in settings.items() if is_credential_name(name)}
    unset_variables = {
        name: variable for name, variable in variable_names.items() if variable and not os.environ.get(variable)
    }
    if unset_variables:
        adapter = resolve_model(
            _join_reference(reference, settings | dict.fromkeys(unset_variables, "0")), RuntimeOptions()
        )
        unset_variables = {
            name: variable for name, variable in unset_variables.items() if name not in adapter.required_settings
        }
    settings = {name: value for name, value in settings.items() if name not in unset_variables}
    return _join_reference(reference, settings), list(unset_variables.values())


def _join_reference(reference: str, settings: dict[str, str]) -> str:
    return ",".join([reference, *(f"{name}={value}" for name, value in settings.items())])
