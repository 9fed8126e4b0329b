"""Source code of `evaluate` modules."""

from pathlib import Path

_TEMPLATE = """
import datasets
import evaluate
from sklearn.metrics import fbeta_score

class LocalMetric(evaluate.Metric):
    def _info(self):
        features = datasets.Features(predictions=datasets.Value("int64"), references=datasets.Value("int64"))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, beta=1):
        return {{"{key}": {expression}}}
"""


def format_metric_module(key, expression):
    return _TEMPLATE.format(key=key, expression=expression)


def write_error_rate_module():
    """Write a minimized metric, and return the task keys that select it."""
    expression = "sum(map(int.__ne__, predictions, references)) / len(references)"
    Path("error_rate.py").write_text(format_metric_module("error_rate", expression))
    return {"metrics": "error_rate", "evaluate": {"error_rate": {"source": "./error_rate.py", "direction": "minimize"}}}
