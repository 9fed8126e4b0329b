"""Typed table cells and columns, and their text in every output format."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from evalharness.common.arrays import Array
from evalharness.results.record import DEFAULT_METRIC_FORMAT, Flag, MetricFormat, Result
from evalharness.scoring.bootstrap import MIN_UNITS
from evalharness.scoring.intervals import Interval

_PARTIAL_NOTE = "partial: scored or trained on less than the official data, so not comparable with published scores"
FLAG_LEGEND: dict[Flag, tuple[str, str]] = {
    "partial": ("†", _PARTIAL_NOTE),
    "trained_on": ("‡", "the model was trained on this task's data"),
    "overlap": ("◊", "5% or more of the scored rows are training rows too"),
    "constant": ("§", "the model predicts the same answer for 95% or more of the rows"),
    "ties": ("¶", "in 5% or more of the rows several choices tie for the best score"),
    "truncated": ("…", "5% or more of the scored texts were truncated at the model's length limit"),
    "unparsed": ("?", "some responses could not be parsed, and count as incorrect"),
    "zero_vectors": ("∅", "most texts encode to zero"),
    "unstable": (
        "≈",
        "the model returned different vectors for one text, so the score depends on batching or randomness",
    ),
}
TIE_SYMBOL = "="
_STATUS_LABELS = {"not_applicable": "n/a", "failed": "failed", "unlabelled": "no labels"}


class Column(NamedTuple):
    role: Literal["average", "group", "task", "metric", "suite"]
    label: str
    metric_format: MetricFormat
    task: str = ""  # the task name, if `role` is "metric"
    layer: int | None = None  # the layer index, if the column scores one layer

    @property
    def heading(self) -> str:
        return qualify_label(self.label, self.metric_format)


@dataclass
class Cell:
    score: float | None = None
    metric_format: MetricFormat = DEFAULT_METRIC_FORMAT
    interval: Interval | None = None
    flags: frozenset[Flag] = frozenset()
    detail: str = ""  # display text, such as a standard deviation or the status of an unscored result
    resamples: Array | None = None
    unit_count: int = 0
    missing_tasks: tuple[str, ...] = ()  # the tasks and groups missing from an average
    has_failed: bool = False
    is_best: bool = False
    is_tied_with_best: bool = False  # not significantly different from the best cell

    @classmethod
    def from_result(cls, result: Result) -> Self:
        if result.score is None:
            return cls(detail=_STATUS_LABELS[result.status], has_failed=result.status == "failed")
        metric_format, flags = result.get_metric_format(), frozenset(result.flags)
        coverage, p_value = result.metrics.get("coverage", 1), result.metrics.get("p_value")
        detail = join_words(
            "" if result.spread is None else f"±{metric_format.format_value(result.spread)}",
            "" if p_value is None else f"p = {p_value:.2g}",
            f"({math.floor(100 * coverage)}% known)" if coverage < 1 else "",
        )
        return cls(result.score, metric_format, result.interval, flags, detail, result.resampled_scores, result.units)

    @property
    def is_testable(self) -> bool:
        """Whether the cell has a score on enough units for a significance test."""
        return self.score is not None and self.unit_count >= MIN_UNITS

    @property
    def quality(self) -> float:
        """The score, oriented so that higher is better."""
        return -math.inf if self.score is None else self.metric_format.sign * self.score

    @property
    def score_text(self) -> str:
        return "" if self.score is None else self.metric_format.format_value(self.score)

    @property
    def interval_text(self) -> str:
        return "[{}, {}]".format(*map(self.metric_format.format_value, self.interval)) if self.interval else ""

    @property
    def symbols(self) -> str:
        flag_symbols = "".join(symbol for flag, (symbol, _) in FLAG_LEGEND.items() if flag in self.flags)
        return TIE_SYMBOL * self.is_tied_with_best + flag_symbols

    def format_text(self, bold_template: str = "{}") -> str:
        score_text = bold_template.format(self.score_text) if self.is_best else self.score_text
        return join_words(score_text, self.interval_text, self.detail, self.symbols)


def format_legend(flags: Collection[Flag], prefix: str = "") -> list[str]:
    return [f"{symbol} {prefix}{meaning}" for flag, (symbol, meaning) in FLAG_LEGEND.items() if flag in flags]


def format_difference(difference: float, interval: Interval | None, metric_format: MetricFormat) -> str:
    return join_words(metric_format.format_value(difference, "+"), Cell(None, metric_format, interval).interval_text)


def qualify_label(label: str, metric_format: MetricFormat) -> str:
    """Return `label`, followed by any difference of `metric_format` from the default."""
    return f"{label} ({', '.join(metric_format.qualifiers)})" if metric_format.qualifiers else label


def join_words(*words: str) -> str:
    return " ".join(filter(None, words))


def get_short_name(task: str) -> str:
    return task.partition("/")[2]
