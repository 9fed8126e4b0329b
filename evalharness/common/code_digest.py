"""Hashes of source code for cache keys, so that a fix invalidates the outputs that it affects."""

import io
import tokenize
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from evalharness.common.digests import compute_digest
from evalharness.common.files import get_cache_directory
from evalharness.common.integrity import read_cached_json, write_cached_json

_STATEMENT_BOUNDARIES = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


@cache
def compute_code_digest(*module_names: str) -> str:
    """Hash the paths and code of `module_names`, excluding comments, docstrings and formatting.

    Raises `ModuleNotFoundError` for a name without source files, so that a stale name cannot yield a constant.
    """
    return hash_sources([source for name in module_names for source in _read_sources(name)])


def hash_sources(sources: list[tuple[str, str]]) -> str:
    """Hash the name and code of each of `sources`."""
    # Memoized, because tokenizing `sources` is ten times slower than reading them.
    memo_path = get_cache_directory() / "digests" / f"{compute_digest(sources)}.json"
    with suppress(OSError):
        if code_digest := read_cached_json(memo_path):
            return code_digest
    code_digest = compute_digest([(name, _extract_code_tokens(text)) for name, text in sources])
    with suppress(OSError):
        write_cached_json(memo_path, code_digest)
    return code_digest


def _read_sources(module_name: str) -> list[tuple[str, str]]:
    spec = find_spec(module_name)
    directories = [Path(location) for location in (spec and spec.submodule_search_locations) or ()]
    files = [(path.relative_to(root).as_posix(), path) for root in directories for path in root.rglob("*.py")]
    if spec and not directories and str(spec.origin).endswith(".py"):
        files = [("", Path(str(spec.origin)))]
    if not files:
        raise ModuleNotFoundError(f"no source files for the module '{module_name}'")
    return [(f"{module_name}/{name}", path.read_text("utf-8", "replace")) for name, path in sorted(files)]


def _extract_code_tokens(source: str) -> list[str | int]:
    tokens: list[str | int] = [tokenize.NEWLINE]
    is_string_statement = False
    try:
        source_tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    except (tokenize.TokenError, SyntaxError):  # a package may contain a template or an unfinished file
        return [source]
    for token in source_tokens:
        if token.type == tokenize.NEWLINE and is_string_statement:  # a docstring
            tokens.pop()
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            tokens.append(token.type if token.type in _STATEMENT_BOUNDARIES else token.string)
        if token.type != tokenize.COMMENT:
            is_string_statement = token.type == tokenize.STRING and tokens[-2] in _STATEMENT_BOUNDARIES
    return tokens
