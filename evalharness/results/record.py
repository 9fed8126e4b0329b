"""The record of one model on one task. Users store these files, so every released format must stay readable."""

from base64 import b64decode
from datetime import datetime
from pathlib import Path
from statistics import stdev
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from evalharness.common.arrays import Array

FORMAT_VERSION = 1
_RESAMPLE_COUNT = 1000  # part of the file format, so not imported from the bootstrap

Status = Literal["scored", "unlabelled", "not_applicable", "failed"]
Flag = Literal[
    "partial", "constant", "zero_vectors", "trained_on", "unstable", "ties", "unparsed", "overlap", "truncated"
]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class SuiteInfo(_Record):
    """The suite metadata that reports need to build its table and average without the suite file."""

    name: str
    title: str
    groups: dict[str, str]  # the group name of each of the suite's tasks, in order
    diagnostics: list[str] = Field(default_factory=list)  # tasks excluded from the average
    weights: dict[str, int] = Field(default_factory=dict)  # official row counts, if the average is over rows


class DatasetInfo(_Record):
    split: str
    usual_split: bool  # whether `split` is the task's default
    limit: int | None
    train_limit: int | None
    task_version: int
    kind: str = ""
    # Both digests are empty for built-in code, and None in a record that predates them.
    metric_revision: str | None = None  # digest of the code and arguments of the score's metrics
    kind_definition: str | None = None  # digest of a plug-in kind's code, and of the keys that it declares
    origin: str | None = None  # digest that distinguishes user files with the same name
    further: str | None = None  # digest that distinguishes runs with different additional scores
    corpus: str | None = None  # the name of the file that was searched for contamination
    labels: list[str]  # class names, by class index
    fingerprint: str | None = None  # digest of the scored rows
    official_rows: int | None = None
    train_fingerprint: str | None = None
    train_rows: int | None = None
    official_train_rows: int | None = None


class PromptInfo(_Record):
    shots: int
    template_version: int | None = None
    fingerprint: str | None = None  # digest of the template and its field values
    shots_dropped: int = 0  # total over all prompts, to fit the model's length limit
    prompts_shortened: int = 0  # prompts from which at least one shot was dropped
    unparsed: int = 0  # responses from which no answer could be parsed


class HyperparameterRecord(_Record):
    learning_rate: float
    batch_size: int
    epochs: int
    seed: int
    held_out_score: float | None = None  # set for a grid search candidate


class Provenance(_Record):
    source: str
    description: str = ""
    revision: str | None
    settings: dict[str, Any]
    seed: int
    seeds: int = 1  # number of training runs, with consecutive seeds from `seed`
    device: str
    batch_size: int | None
    libraries: dict[str, str]
    finished: datetime
    key: str | None  # digest of every input that affects the result; None disables reuse


class TextCounts(_Record):
    """Counts over the distinct evaluation texts; `train_truncated` counts training texts."""

    total: int
    truncated: int
    train_truncated: int
    zero_vectors: int
    unknown_word_rate: float | None


class ResourceUsage(_Record):
    seconds: float
    encoding_seconds: float
    texts_encoded: int
    texts_cached: int
    texts_per_second: float | None
    peak_memory_mb: float


class MetricFormat(_Record):
    """A metric's direction and display scale, recorded so that reports need no plug-in."""

    direction: Literal["maximize", "minimize", "none"] = "maximize"
    display_scale: float = Field(default=100, gt=0)

    @property
    def sign(self) -> int:
        """1 if `direction` is "maximize", -1 if it is "minimize", and 0 if it is "none"."""
        return {"maximize": 1, "minimize": -1, "none": 0}[self.direction]

    @property
    def qualifiers(self) -> list[str]:
        """Phrases that state how this format differs from the default."""
        scale = "unscaled" if self.display_scale == 1 else f"times {self.display_scale:g}"
        return ["lower is better"] * (self.sign < 0) + [scale] * (self.display_scale != 100)

    def format_value(self, value: float, sign_option: Literal["+", "-"] = "-") -> str:
        """Return `value` times the display scale: a percentage to one decimal, most others to 4 significant digits."""
        scaled_value = value * self.display_scale
        precision = ".0f" if 1000 <= abs(scaled_value) < 1e7 else "#.4g"
        if self.display_scale == 100:
            precision = ".1f"
        elif self.direction == "none" and 0.01 <= abs(scaled_value) < 1000:  # the convention for effect sizes
            precision = ".2f"
        return format(scaled_value, f"{sign_option}z{precision}").removesuffix(".")


DEFAULT_METRIC_FORMAT = MetricFormat()


class Result(_Record):
    """The outcome of one model on one task. Scores are not multiplied by their display scale.

    Attributes:
        format: Version of the file format.
        model: Name of the model.
        task: Name of the task, as `suite/task`.
        protocol: Name of the evaluation protocol.
        status: "scored", "unlabelled", "not_applicable" or "failed".
        reason: Cause of a missing `score`.
        n: Number of scored rows.
        units: Number of independent resampling units among the `n` rows.
        score: Mean of `metrics`, excluding `breakdowns`.
        interval: 95% confidence interval of `score`.
        metrics: Value of each metric.
        metric_formats: Non-default formats, by metric name or "score". See `get_metric_format`.
        breakdowns: Names of the metrics that are not part of `score`.
        intervals: 95% confidence interval of each metric that has one.
        majority: Score of always predicting the most frequent training label.
        partial: Whether less than the official data was used.
        flags: Warnings about the score.
        notes: Footnotes for reports.
        predictions: Path of the Parquet file of predictions.
        predictions_digest: Checksum of the `predictions` file.
        regularisation: L2 penalty of each linear head.
        seed_scores: Score of each seed, if `score` is a mean over several.
        finetuning: Hyperparameters of each fine-tuned model.
        grid: Hyperparameters and held-out score of each grid search candidate.
        missing_words: Out-of-vocabulary words of an association test.
        contaminated: Number of rows found in the contamination corpus.
        saved_model: Directory of the fine-tuned model.
        submission: Path of the submission file.
        submission_digest: Checksum of the `submission` file.
        threshold: Confidence below which the model abstained.
        ties: Number of rows in which several choices had the best score.
        prompting: Shot count and prompt statistics.
        texts: Counts of distinct, truncated and zero-vector texts.
        cost: Time and memory usage.
        data: Split, limits, row counts and fingerprints.
        suite: The suite's tasks, groups and weights.
        provenance: Model source, revision, settings, seed and library versions.
        traceback: Traceback of a failure.
        resamples: Bootstrap resamples of `score`, as base64-encoded little-endian float32.
    """

    format: Literal[1] = 1
    model: str
    task: str
    protocol: str
    status: Status
    reason: str | None = None
    n: int = 0
    units: int = 0
    score: float | None = None
    interval: tuple[float, float] | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    metric_formats: dict[str, MetricFormat] = Field(default_factory=dict)
    breakdowns: list[str] = Field(default_factory=list)
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    majority: float | None = None
    partial: bool = False
    flags: list[Flag] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    predictions: Path | None = None
    predictions_digest: str | None = None
    regularisation: list[float] = Field(default_factory=list)
    seed_scores: list[float] = Field(default_factory=list)
    finetuning: list[HyperparameterRecord] = Field(default_factory=list)
    grid: list[HyperparameterRecord] = Field(default_factory=list)
    missing_words: list[str] = Field(default_factory=list)
    contaminated: int | None = None
    saved_model: Path | None = None
    submission: Path | None = None
    submission_digest: str | None = None
    threshold: float | None = None
    ties: int = 0
    prompting: PromptInfo | None = None
    texts: TextCounts | None = None
    cost: ResourceUsage | None = None
    data: DatasetInfo
    suite: SuiteInfo
    provenance: Provenance
    traceback: str | None = None
    resamples: str | None = Field(default=None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _add_metric_formats(cls, fields: Any) -> Any:
        """Migrate a record without `metric_formats`, in which only WEAT's metrics had another format."""
        metrics = fields.get("metrics") if isinstance(fields, dict) and "metric_formats" not in fields else None
        if isinstance(metrics, dict) and "effect_size" in metrics:
            formats = dict.fromkeys(["score", *metrics], MetricFormat(direction="none", display_scale=1))
            return fields | {"metric_formats": formats}
        return fields

    def get_metric_format(self, name: str = "score") -> MetricFormat:
        """Return the format of the metric `name`.

        Args:
            name: A metric's name, or "score".

        Returns:
            The metric's `direction` and `display_scale`.
        """
        return self.metric_formats.get(name, DEFAULT_METRIC_FORMAT)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (self.status == "scored") != (self.score is not None) or len(self.seed_scores) == 1:
            raise ValueError(f"score or seed_scores is inconsistent with the status '{self.status}'")
        if self.score is not None and not (self.metrics and self.data.official_rows and self.task in self.suite.groups):
            raise ValueError("a score requires metrics, data.official_rows and an entry in suite.groups")
        if (scores := self.resampled_scores) is not None and (len(scores) != _RESAMPLE_COUNT or self.units < 2):
            raise ValueError(f"resamples requires {_RESAMPLE_COUNT} values and at least 2 units")
        return self

    @property
    def resampled_scores(self) -> Array | None:
        """The decoded `resamples`."""
        return None if self.resamples is None else np.frombuffer(b64decode(self.resamples), "<f4").astype(np.float64)

    @property
    def spread(self) -> float | None:
        """The standard deviation of `seed_scores`."""
        return stdev(self.seed_scores) if self.seed_scores else None

    @property
    def method(self) -> str:
        """The protocol with its shot count. Scores are ranked only within one method."""
        return f"{self.protocol}, {self.prompting.shots}-shot" if self.prompting else self.protocol


class Results(list[Result]):
    """A list of `Result` objects."""

    @property
    def failed(self) -> "Results":
        """The results whose status is "failed"."""
        return Results(result for result in self if result.status == "failed")

    def to_pandas(self) -> Any:
        """Convert the results to a table.

        Returns:
            A DataFrame with one row per result and one column per metric.
        """
        import pandas as pd

        rows = []
        for result in self:
            low, high = result.interval or (None, None)
            row = {name: getattr(result, name) for name in ("model", "task", "protocol", "status", "n", "score")}
            row["shots"] = result.prompting and result.prompting.shots
            row |= {"low": low, "high": high, "spread": result.spread} | result.metrics
            rows.append(row | {name: getattr(result, name) for name in ("partial", "flags", "reason", "predictions")})
        return pd.DataFrame(rows)
