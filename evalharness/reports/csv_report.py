"""Results as CSV."""

import csv
import io

from evalharness.common.safe_text import format_inline
from evalharness.reports.leaderboard_data import Leaderboard
from evalharness.reports.result_keys import find_multi_dtype_models, format_conditions
from evalharness.results.comparability import Dtypes

_HEADER = "model,task,protocol,conditions,status,n,metric,value,low,high,spread,flags,reason\n"


def render_csv(leaderboard: Leaderboard) -> str:
    """Return one row per model, task and metric. Values are not multiplied by their display scale."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    multi_dtype_models = find_multi_dtype_models(leaderboard.results)
    for result in sorted(leaderboard.results, key=lambda result: (result.task, result.model)):
        model = result.model + f" @{Dtypes.from_result(result).label}" * (result.model in multi_dtype_models)
        labels = map(_escape_formula, (model, result.task, result.method, format_conditions(result)))
        prefix_cells, suffix_cells = (
            [*labels, result.status, result.n],
            [" ".join(result.flags), _escape_formula(result.reason or "")],
        )
        writer.writerow(
            [*prefix_cells, "score", result.score, *(result.interval or ("", "")), result.spread, *suffix_cells]
        )
        for name, value in result.metrics.items():
            writer.writerow(
                [*prefix_cells, _escape_formula(name), value, *result.intervals.get(name, ("", "")), "", *suffix_cells]
            )
    return _HEADER + buffer.getvalue()


def _escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it."""
    text = format_inline(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
