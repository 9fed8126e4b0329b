"""The baseline file of the CI gate. Users commit it, so every released format must stay readable."""

import json
import math
from itertools import batched
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, FiniteFloat, NonNegativeInt

from evalharness.common.errors import InputError
from evalharness.common.files import write_atomically
from evalharness.common.json_io import read_json, reject_newer_format
from evalharness.common.schema import Schema, validate_schema
from evalharness.results.comparability import Dtype, Dtypes, ScoreIdentity
from evalharness.results.record import DEFAULT_METRIC_FORMAT, MetricFormat, Result
from evalharness.results.store import read_predictions
from evalharness.runner.run_config import EvaluationSpec

FORMAT_VERSION = 1
_VALUES_PER_LINE = 25

Points = Annotated[float, Field(ge=0, allow_inf_nan=False)]  # a score difference times its display scale


class ToleranceConfig(Schema):
    tolerance: Points = 1
    tolerances: dict[str, Points] = Field(default_factory=dict)  # by task, group or suite
    only_significant: bool = False


class BaselineEntry(Schema):
    """The stored outcome of one model on one task."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    model: str
    task: str
    protocol: str
    revision: str | None
    dtype: Dtype | None = None  # of inference
    training_dtype: Dtype | None = None
    fingerprints: dict[str, str | None]
    metric_format: MetricFormat = DEFAULT_METRIC_FORMAT  # the format of `score`
    n: int
    score: FiniteFloat | None  # None if the task is not applicable to the model
    metrics: dict[str, float]
    predictions: list[list[Any]]  # split into lines, which keeps diffs small
    ties: dict[NonNegativeInt, list[Any]] = Field(default_factory=dict)  # the tied predictions, by row index

    @classmethod
    def from_result(cls, result: Result) -> Self:
        columns = {} if result.score is None else read_predictions(result, "prediction", "tied")
        values = map(replace_nan, columns.get("prediction", []))
        return cls(
            **result.model_dump(include={"model", "task", "n", "score", "metrics"}),
            **ScoreIdentity.from_result(result)._asdict(),
            **Dtypes.from_result(result)._asdict(),
            protocol=result.method,
            revision=result.provenance.revision,
            predictions=list(map(list, batched(values, _VALUES_PER_LINE))),
            ties={index: tied_values for index, tied_values in enumerate(columns.get("tied", [])) if tied_values},
        )

    @property
    def flat_predictions(self) -> list[Any]:
        return [value for line in self.predictions for value in line]


def replace_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


class Baseline(Schema):
    model_config = BaselineEntry.model_config

    format: Literal[1] = 1
    run: EvaluationSpec
    rules: ToleranceConfig
    models: list[str]  # the display name of each of `run.models`
    results: Annotated[list[BaselineEntry], Field(min_length=1)]


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise InputError(f"{path}: no such baseline; write one with 'check --update -m MODEL -t TASK'")
    content = read_json(path, "utf-8-sig")
    if not (isinstance(content, dict) and "format" in content):
        raise InputError(f"{path} is not a baseline, or is corrupt: it has no 'format' key")
    reject_newer_format(content, FORMAT_VERSION, path)
    baseline = validate_schema(Baseline, content, str(path))
    for entry in baseline.results:
        if entry.model not in baseline.models or (entry.score is not None and len(entry.flat_predictions) != entry.n):
            raise InputError(f"{path} has a corrupt entry for {entry.model} on {entry.task}")
    return baseline


def write_baseline(path: Path, baseline: Baseline) -> None:
    content = baseline.model_dump(mode="json")
    content |= baseline.model_dump(mode="json", include={"run", "results"}, exclude_defaults=True)
    with write_atomically(path) as file:
        file.write(f"{_format_json(content)}\n".encode())


def _format_json(value: Any, indent: str = "") -> str:
    """Return `value` as indented JSON, with each list of scalars on one line."""
    item_indent = f"{indent}  "
    if isinstance(value, dict) and value:
        lines, brackets = [f"{json.dumps(key)}: {_format_json(item, item_indent)}" for key, item in value.items()], "{}"
    elif isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
        lines, brackets = [_format_json(item, item_indent) for item in value], "[]"
    else:
        return json.dumps(value, ensure_ascii=False)
    return f"{brackets[0]}\n{item_indent}" + f",\n{item_indent}".join(lines) + f"\n{indent}{brackets[1]}"
