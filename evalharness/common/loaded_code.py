"""Hashes of the plug-in code that this process runs, which is not the code on disk after a file is edited."""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from uuid import uuid4

from evalharness.common.code_digest import hash_sources
from evalharness.common.digests import compute_digest, compute_file_digest, compute_stat_digest

type ModuleFiles = dict[str, Path]

_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_DYNAMIC_IMPORTERS = ("import_module", "__import__", "resolve_name", "spec_from_file_location", "runpy")
_import_states: dict[Path, str] = {}  # the stat digest of each file at the time of its import
_module_specs: dict[int, object] = {}  # retained, so that an id is never reused


def record_package_state(module_name: str) -> None:
    """Record the state of the files in the top-level package of `module_name`, unless the package is imported."""
    if module_name.partition(".")[0] not in sys.modules:
        _import_states.update({path: compute_stat_digest([path]) for path in _find_package_files(module_name).values()})


def record_running_module(module_name: str) -> None:
    """Record the state of the file of `module_name`, if the module is executing and the file compiles to its code."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == module_name):
        frame = frame.f_back
    if frame and (path := Path(frame.f_code.co_filename).absolute()) not in _import_states:
        with suppress(OSError, SyntaxError, ValueError):
            state = compute_stat_digest([path])
            if _predates_process(path) or compile(path.read_bytes(), path, "exec", dont_inherit=True) == frame.f_code:
                _import_states[path] = state


def compute_loaded_digest(module_name: str, whole_package: bool) -> str | None:
    """Hash `module_name` with its imports from its top-level package, or with the `whole_package`.

    Return None if the module has no file, or if one of the files may have changed since its import.
    """
    try:
        package_files = _find_package_files(module_name)
        files = package_files if whole_package else _select_imported_files(module_name, package_files)
        if module_name in files and all(map(_is_unchanged, files.values())):
            return _hash_files(tuple(sorted(files.items())), compute_stat_digest(files.values()))
    except FileNotFoundError:  # deleted during the scan
        pass
    return None


def compute_session_digest(module_name: str) -> str:
    """Return a value unique to this process, which changes if the package of `module_name` is edited or reloaded."""
    if module_name not in (files := _find_package_files(module_name)):
        return uuid4().hex
    specs = [getattr(sys.modules.get(name), "__spec__", None) for name in files]
    _module_specs.update({id(spec): spec for spec in specs})
    return _create_token(compute_stat_digest(files.values()), *map(id, specs))


@cache
def _create_token(*key: object) -> str:
    return uuid4().hex


@cache
def _hash_files(files: tuple[tuple[str, Path], ...], stat_digest: str) -> str:
    sources = [(name, path.read_text("utf-8", "replace")) for name, path in files if path.suffix == ".py"]
    binary_digests = [compute_file_digest(path) for _, path in files if path.suffix != ".py"]
    return compute_digest(hash_sources(sources), binary_digests)


def _is_unchanged(path: Path) -> bool:
    return _import_states[path] == compute_stat_digest([path]) if path in _import_states else _predates_process(path)


def _predates_process(path: Path) -> bool:
    import psutil

    status = path.stat()
    return bool(max(status.st_ctime, status.st_mtime) < psutil.Process().create_time())


def _find_package_files(module_name: str) -> ModuleFiles:
    """Return the file of each module in the top-level package of `module_name`."""
    package_name = module_name.partition(".")[0]
    if module := sys.modules.get(package_name):
        origin, directories = getattr(module, "__file__", None), getattr(module, "__path__", None)
    else:
        spec = find_spec(package_name) if package_name else None
        origin, directories = (spec.origin, spec.submodule_search_locations) if spec else (None, None)
    files = {package_name: Path(origin).absolute()} if origin and not directories else {}
    for root in (Path(directory).absolute() for directory in directories or ()):
        # An extension module takes precedence over the source file that it was compiled from.
        for path in sorted((path for path in root.rglob("*") if path.suffix in _CODE_SUFFIXES), key=_is_extension):
            *directory_names, file_name = path.relative_to(root).parts
            if "__pycache__" not in directory_names:
                name = ".".join([package_name, *directory_names, file_name.partition(".")[0]])
                files[name.removesuffix(".__init__")] = path
    return {name: path for name, path in files.items() if path.is_file()}


def _is_extension(path: Path) -> bool:
    return path.suffix in (".so", ".pyd")


def _select_imported_files(module_name: str, package_files: ModuleFiles) -> ModuleFiles:
    """Return the `package_files` that `module_name` imports transitively, or all if an import cannot be resolved."""
    files: ModuleFiles = {}
    pending_names = [module_name]
    while pending_names:
        if (name := pending_names.pop()) in files or name not in package_files:
            continue
        files[name] = path = package_files[name]
        parent_name = name if path.stem == "__init__" else name.rpartition(".")[0]
        imports = _parse_imports(path.read_bytes(), parent_name) if path.suffix == ".py" else None
        if imports is None:
            return package_files
        pending_names += [candidate if candidate in package_files else fallback for candidate, fallback in imports]
    return files


@cache
def _parse_imports(source: bytes, parent_name: str) -> list[tuple[str, str]] | None:
    """Return each imported name in `source` with the module that defines it if it is no module; None if unknown."""
    if any(name.encode() in source for name in _DYNAMIC_IMPORTERS):
        return None
    try:
        return [names for node in ast.walk(ast.parse(source)) for names in _iterate_imported_names(node, parent_name)]
    except (SyntaxError, ValueError, ImportError):
        return None


def _iterate_imported_names(node: ast.AST, parent_name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        for alias in node.names:  # `import a.b` also binds `a`
            yield from ((name, name) for name in (alias.name, alias.name.partition(".")[0]))
    elif isinstance(node, ast.ImportFrom):
        base_name = resolve_name("." * node.level + (node.module or ""), parent_name)
        yield from ((f"{base_name}.{alias.name}", base_name) for alias in node.names)
