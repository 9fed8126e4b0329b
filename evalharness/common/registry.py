"""A registry of built-in objects and entry-point plug-ins, keyed by name."""

import sys
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import Any

from evalharness.common.errors import InputError, build_unknown_name_error, format_error
from evalharness.common.loaded_code import compute_loaded_digest, compute_session_digest, record_package_state


@cache
def _scan_entry_points(search_path: tuple[str, ...]) -> Any:
    from importlib.metadata import entry_points

    return entry_points()  # one scan of `search_path` serves every group


class Registry[T]:
    """Imports each `module:object` on first use. A plug-in cannot replace a built-in name.

    `convert` returns an imported object as a `T`, and raises `TypeError` if the object has the wrong type.
    """

    def __init__(self, noun: str, group: str, builtins: Mapping[str, str], convert: Callable[[Any], T]) -> None:
        self.builtins, self._noun, self._group, self._convert = builtins, noun, group, convert
        self._objects: dict[str, T] = {}

    @cached_property
    def plugins(self) -> dict[str, list[str]]:
        """The references that installed packages declare for each name."""
        references: dict[str, list[str]] = {}
        for entry_point in _scan_entry_points(tuple(sys.path)).select(group=self._group):
            references.setdefault(entry_point.name, []).append(entry_point.value)
        return references

    def __contains__(self, name: str) -> bool:
        return name in self.builtins or name in self.plugins

    def __getitem__(self, name: str) -> T:
        if name not in self._objects:
            self._objects[name] = self._load_object(name, self._get_reference(name))
        return self._objects[name]

    def load_plugin(self, name: str) -> T:
        """Return the plug-in `name`, even if a built-in object has that name."""
        return self._load_object(name, self.plugins[name][0]) if name in self.builtins else self[name]

    def reject_plugin(self, name: str) -> None:
        """Raise `InputError` if a plug-in declares `name`, which the caller uses as a built-in name."""
        if references := self.plugins.get(name):
            raise InputError(
                f"the {self._noun} '{name}' is built in, but the plug-in {references[0]} has the same name; "
                f"rename its entry point in the group {self._group}, or uninstall it"
            )

    def get_module_name(self, name: str) -> str:
        return self._get_reference(name).partition(":")[0].strip()

    def get_revision(self, name: str, whole_package: bool = True) -> str:
        """Return a hash of the `whole_package` of a plug-in, or of its module and imports; empty if `name` is built in.

        If the loaded code is not the code on disk, the value matches none from another process.
        """
        if name in self.builtins:
            return ""
        module_name = self.get_module_name(name)
        return compute_loaded_digest(module_name, whole_package) or compute_session_digest(module_name)

    def _load_object(self, name: str, reference: str) -> T:
        try:
            record_package_state(reference.partition(":")[0].strip())
            return self._convert(resolve_name(reference))
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot load the {self._noun} '{name}' ({reference}): {format_error(error)}") from error

    def _get_reference(self, name: str) -> str:
        if name not in self:
            raise build_unknown_name_error(self._noun, name, [*self.builtins, *self.plugins])
        reference, *conflicts = [self.builtins[name]] if name in self.builtins else sorted(set(self.plugins[name]))
        if conflicts:
            raise InputError(f"two packages define the {self._noun} '{name}': {reference} and {conflicts[0]}")
        return reference


def require_instance(value: object, expected_type: type) -> Any:
    if not isinstance(value, expected_type):
        raise TypeError(f"expected a {expected_type.__name__}, but got a {type(value).__name__}")
    return value
