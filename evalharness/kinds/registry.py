"""The task kinds, by the value of a task's `kind`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from evalharness.common.errors import InputError, build_unknown_name_error, format_error
from evalharness.common.registry import Registry, require_instance
from evalharness.common.schema import validate_schema
from evalharness.kinds.base import TaskKind
from evalharness.protocols.evaluator import Evaluator
from evalharness.tasks.spec import Suite, TaskSpec
from evalharness.tasks.task_inference import UserDataset, slugify_name

_DEFAULT_KIND = "classification"
_IGNORABLE_KEYS = {"candidates", "answer_starts"}  # a suite's `defaults` may set these keys for tasks of every kind
# `infer_suite` tries the kinds in this order.
_BUILTINS = {
    "association": "evalharness.kinds.association:Association",
    "retrieval": "evalharness.kinds.retrieval:Retrieval",
    "span": "evalharness.kinds.extractive_qa:ExtractiveQA",
    "choice": "evalharness.kinds.multiple_choice:MultipleChoice",
    "graded": "evalharness.kinds.regression:Regression",
    "classification": "evalharness.kinds.classification:Classification",
    "analogy": "evalharness.kinds.analogy:Analogy",
}


def _create_kind(kind_type: Any) -> TaskKind[Any]:
    kind: TaskKind[Any] = require_instance(kind_type(), TaskKind)
    spec_type = getattr(kind, "spec_type", None)
    if not (isinstance(spec_type, type) and issubclass(spec_type, TaskSpec)):
        raise TypeError(f"spec_type={spec_type!r} should be a subclass of TaskSpec")
    return kind


KINDS = Registry("task kind", "evalharness.kinds", _BUILTINS, _create_kind)


@contextmanager
def attribute_errors(kind_name: str) -> Iterator[None]:
    """Convert an exception in the block to an `InputError` that names `kind_name`, if that kind is a plug-in."""
    try:
        yield
    except Exception as error:
        if kind_name in _BUILTINS:
            raise
        kind_type = type(KINDS[kind_name])
        reference = f"{kind_type.__module__}:{kind_type.__name__}"
        raise InputError(f"the task kind '{kind_name}' ({reference}): {format_error(error)}") from error


def create_evaluators(spec: TaskSpec) -> Mapping[str, Evaluator]:
    """Return the validated evaluators of `spec`, by protocol name."""
    with attribute_errors(spec.kind):
        evaluators = KINDS[spec.kind].get_evaluators(spec)
        if not isinstance(evaluators, Mapping):
            raise InputError(f"get_evaluators should return a dict, but returned {evaluators!r:.80}")
        for name, evaluator in evaluators.items():
            if not isinstance(evaluator, Evaluator):
                raise InputError(
                    f"get_evaluators returned {evaluator!r:.80} for '{name}'; expected an Evaluator instance"
                )
    return evaluators


def parse_task(settings: dict[str, Any], location: str) -> TaskSpec:
    """Validate a task's YAML `settings` against its kind. `location` prefixes error messages."""
    kind_name = str(settings.get("kind", _DEFAULT_KIND))
    try:
        kind = KINDS[kind_name]
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    settings = settings | {"kind": kind_name}
    for key in [key for key in settings if key not in kind.spec_type.model_fields]:
        fields = {name: field for name in _BUILTINS if (field := KINDS[name].spec_type.model_fields.get(key))}
        # An empty or default value may reset a key that the suite's `defaults` set for tasks of another kind.
        if key in _IGNORABLE_KEYS or any(_is_empty_or_default(settings[key], field) for field in fields.values()):
            del settings[key]
        elif fields:
            raise InputError(f"{location}: '{key}' is for kind: {' or '.join(fields)}, but the kind is {kind_name}")
        elif kind_name in _BUILTINS:  # `key` may belong to a plug-in of the same name
            KINDS.reject_plugin(kind_name)
    spec_type: type[TaskSpec] = kind.spec_type
    if kind_name in _BUILTINS and settings.keys() - spec_type.model_fields.keys():  # may be a plug-in's keys
        KINDS.reject_plugin(kind_name)
    with attribute_errors(kind_name):
        spec = validate_schema(spec_type, settings, location)
    evaluators = create_evaluators(spec)
    unknown_names = [name for name in spec.protocols if name not in evaluators]
    if unknown_names and not spec.by_name_only:  # in a suite file, such a task only supplies training data
        raise InputError(
            f"{spec.name}: '{unknown_names[0]}' is not a protocol for this task; choose from: {', '.join(evaluators)}"
        )
    is_trained = any(evaluator.cross_validates for name, evaluator in evaluators.items() if name in spec.protocols)
    return spec.enable_training() if is_trained else spec


def _is_empty_or_default(value: Any, field: FieldInfo) -> bool:
    try:  # validated first, as the string "no" means False
        return not value or TypeAdapter(field.rebuild_annotation()).validate_python(value) == field.default
    except ValidationError:
        return False


def infer_suite(dataset: UserDataset) -> Suite:
    """Return the suite that the first matching kind infers, or the kind that `--kind` names."""
    options = dataset.options
    option_names = sorted(filter(None, (KINDS[name].option_name for name in _BUILTINS)))
    if options.kind in (*_BUILTINS, *option_names):
        KINDS.reject_plugin(str(options.kind))
    is_plugin = options.kind not in (None, *option_names)
    if is_plugin and options.kind not in KINDS.plugins:
        raise build_unknown_name_error("kind", str(options.kind), [*option_names, *KINDS.plugins])
    for kind_name in [str(options.kind)] if is_plugin else _BUILTINS:
        kind = KINDS[kind_name]
        with attribute_errors(kind_name):
            inferred = kind.infer_suite(dataset)
        if inferred:
            title = slugify_name(options.name or inferred.title)
            tasks = [
                settings | {"kind": kind_name, "name": f"{title}/{name}"} for name, settings in inferred.tasks.items()
            ]
            return Suite(title, title, [parse_task(settings, options.path) for settings in tasks])
    raise InputError(f"{options.path} is not data of the kind '{options.kind}'")
