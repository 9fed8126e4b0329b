"""Parses YAML files and validates settings against pydantic models, with one-line errors."""

import re
from collections.abc import Hashable, Iterable
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from evalharness.common import size_limits
from evalharness.common.errors import InputError, build_unknown_name_error, format_error, format_suggestion
from evalharness.common.text_io import read_text

YAML_SUFFIXES = (".yaml", ".yml")
STRING_AS_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def _parse_label_map(value: Any) -> Any:
    if isinstance(value, dict):  # YAML parses some labels as booleans or null
        return {str(old_label): "" if new_label is None else str(new_label) for old_label, new_label in value.items()}
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"[^:]+:[^:/]*(/[^:]+:[^:/]*)*", value):
        raise ValueError("should be written as OLD:NEW/OLD:NEW")
    label_map: dict[str, str] = {}
    for old_label, new_label in re.findall(r"([^:]+):([^:/]*)/?", value):
        if label_map.setdefault(old_label.strip(), new_label.strip()) != new_label.strip():
            raise ValueError(f"maps the label '{old_label.strip()}' twice")
    return label_map


def _parse_layer(value: Any) -> Any:
    if not re.fullmatch(r"all|-?\d+", str(value)):
        raise ValueError("should be an integer or 'all'")
    return value if value == "all" else int(value)


LabelMap = Annotated[dict[str, str], BeforeValidator(_parse_label_map)]
Layer = Annotated[int | Literal["all"], BeforeValidator(_parse_layer)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


def _get_children(node: yaml.Node | None) -> Iterable[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return chain.from_iterable(node.value)
    return node.value if isinstance(node, yaml.SequenceNode) else ()


def _tag_codes_as_strings(node: yaml.Node) -> None:
    """Tag scalars under `node` such as the labels 1.10 and 010, which YAML would parse as the numbers 1.1 and 8."""
    if isinstance(node, yaml.ScalarNode) and re.fullmatch(r"0\d+|\d+\.\d*[1-9]0+|\d+(:\d+)+|\d[eE]\d+", node.value):
        node.tag = "tag:yaml.org,2002:str"
    for child in _get_children(node):
        _tag_codes_as_strings(child)


class _Loader(yaml.SafeLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        if match := re.search("[\0\ud800-\udfff]", value := str(super().construct_scalar(node))):
            problem = f"a scalar contains the invalid code point U+{ord(match[0]):04X} (NUL or a lone surrogate)"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, value in node.value:
            if str(key.value) in seen_keys:  # PyYAML would silently keep the last duplicate
                raise yaml.MarkedYAMLError(problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
            if key.value in ("labels", "label_map"):
                _tag_codes_as_strings(value)
        return super().construct_mapping(node, deep)


# As in YAML 1.2, "yes", "no", "on" and "off" are strings (they are common labels), and 1e-3 is a float.
_BOOLEANS = {"true": True, "false": False}
_Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: _BOOLEANS.get(node.value.lower(), node.value))
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d(\.\d+)?[eE][-+]?\d\d?$"), "-+0123456789")


class _PackagedParser(yaml.CSafeLoader):
    """Parses ten times as fast as `_Loader`, but a deeply nested file would overflow the C stack."""

    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers


def read_yaml(path: Path) -> dict[str, Any]:
    return _parse_yaml(read_text(path, limit=size_limits.YAML_FILE), str(path))


def read_packaged_yaml(package: str) -> dict[str, dict[str, Any]]:
    """Return the content of each YAML file in `package`, by file stem."""
    files = sorted((file for file in resources.files(package).iterdir() if file.name.endswith(".yaml")), key=str)
    return {Path(file.name).stem: _parse_yaml(file.read_text("utf-8"), file.name, _PackagedParser) for file in files}


def _count_values(node: yaml.Node | None, counts: dict[yaml.Node | None, int]) -> int:
    """Return the number of values in `node` after alias expansion. `counts` memoizes it by node."""
    if node not in counts:
        child_count = sum(_count_values(child, counts) for child in _get_children(node))
        counts[node] = child_count + (not isinstance(node, yaml.MappingNode))
    return counts[node]


def _parse_yaml(text: str, location: str, parser_type: Any = _Loader) -> dict[str, Any]:
    try:
        root = parser_type(text).get_single_node()
        size_limits.YAML_VALUES.validate_size(_count_values(root, {}), "the document")
        content = root and _Loader("").construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # An unquoted value that parses as an alias or a tag may be a credential, so it is omitted.
        problem = re.sub(r" (alias|tag|tag handle) '.*", r" \1; quote the value", str(error.problem))
        raise InputError(f"{location}{line}: invalid YAML: {problem}") from None
    except RecursionError:
        raise InputError(
            f"{location}: invalid YAML: the document has a recursive alias, or is nested too deeply"
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{location}: invalid YAML: {format_error(error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{location}: invalid YAML: expected 'key: value' lines")
    return content


def validate_schema[SchemaT: Schema](schema: type[SchemaT], content: object, location: str) -> SchemaT:
    """Return `content` as a `schema` instance, or raise a one-line `InputError` that starts with `location`."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        # A misspelled key is also reported as a missing key, so unknown keys take precedence.
        details = min(error.errors(), key=lambda candidate: candidate["type"] != "extra_forbidden")
    field = ".".join(part for part in details["loc"] if isinstance(part, str))
    if details["type"] == "extra_forbidden" and len(details["loc"]) == 1:
        raise InputError(f"{location}: {build_unknown_name_error('setting', field, schema.model_fields)}")
    if details["type"] == "missing":
        raise InputError(f"{location}: '{field}' is missing")
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if details["type"] == "literal_error":
        message += "." + format_suggestion(str(details["input"]), details["ctx"]["expected"].split("'")[1::2])
    # A model's settings may contain credentials.
    value = "" if field.partition(".")[0] in ("models", "settings") else f"={repr(details['input'])[:200]}"
    raise InputError(f"{location}: {field}{value} {message}" if field else f"{location}: {message}")
