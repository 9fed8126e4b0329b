"""The definition of comparable scores, shared by leaderboards, `compare` and `check`."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Self, get_args

from evalharness.results.record import DEFAULT_METRIC_FORMAT, MetricFormat, Result

Dtype = Literal["float32", "float16", "bfloat16"]


def get_score_metrics(result: Result) -> list[str]:
    """Return the names of the metrics whose mean is the score of `result`."""
    return [name for name in result.metrics if name not in result.breakdowns]


class Dtypes(NamedTuple):
    """The dtypes that produced a score. Scores in different dtypes are comparable, but reports state the difference."""

    dtype: Dtype | None  # of inference; None if the model's settings have no dtype
    training_dtype: Dtype | None  # None unless the model was fine-tuned

    @classmethod
    def from_result(cls, result: Result) -> Self:
        settings = result.provenance.settings
        dtype, inference_dtype = (
            settings[name] if settings.get(name) in get_args(Dtype) else None for name in ("dtype", "inference_dtype")
        )
        return cls(inference_dtype or dtype, dtype if inference_dtype or result.finetuning else None)

    @property
    def label(self) -> str:
        """The name in reports. "mixed-bfloat16" is training in bfloat16, and then inference in float32."""
        is_mixed = self.training_dtype not in (None, self.dtype)
        return f"mixed-{self.training_dtype}" if is_mixed else self.dtype or "float32"


class ScoreUnit(NamedTuple):
    """Everything that must match for scores on different tasks to be averaged."""

    metric_format: MetricFormat = DEFAULT_METRIC_FORMAT
    metrics: frozenset[str] = frozenset()  # empty in the default format, where every score is a percentage

    @classmethod
    def from_result(cls, result: Result) -> Self:
        metric_format = result.get_metric_format()
        return cls(
            metric_format, frozenset(() if metric_format == DEFAULT_METRIC_FORMAT else get_score_metrics(result))
        )


class ScoreIdentity(NamedTuple):
    """Everything that must match for two scores on one task to be comparable."""

    fingerprints: Mapping[str, str | None]  # baselines store these keys, and messages quote them
    metric_format: MetricFormat

    @classmethod
    def from_result(cls, result: Result) -> Self:
        fingerprints = {
            "examples": result.data.fingerprint,
            "training data": result.data.train_fingerprint,
            "prompts": result.prompting.fingerprint if result.prompting else None,
            "version": str(result.data.task_version),
            "metrics": " ".join(get_score_metrics(result)),
            "metric code": result.data.metric_revision,
            "kind definition": result.data.kind_definition,
        }
        return cls(fingerprints, result.get_metric_format())

    def find_mismatches(self, other: Self, ignored: Collection[str] = ()) -> list[str]:
        """Return the names of the fields that differ from `other`, except those in `ignored`."""
        mismatches = []
        for field_name, value in self.fingerprints.items():
            # None matches any value: under `similarity`, only a model that must be fitted reads the training data.
            if field_name in ignored or value is None or (other_value := other.fingerprints.get(field_name)) is None:
                continue
            if set(value.split()) != set(other_value.split()):  # the order of the metrics does not affect their mean
                mismatches.append(field_name)
        if "metrics" in mismatches and "metric code" in mismatches:  # other metrics imply other code
            mismatches.remove("metric code")
        return mismatches + ["metric direction or display scale"] * (self.metric_format != other.metric_format)
