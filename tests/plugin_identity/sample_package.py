"""A plug-in package that tests install in the working directory and edit."""

import importlib
import sys
from pathlib import Path

import yaml

from evalharness.backends.registry import BACKENDS
from evalharness.common.registry import _scan_entry_points
from evalharness.kinds.registry import KINDS
from evalharness.scoring.metric import PLUGIN_METRICS
from tests.table_helpers import write_csv

ROW_COUNT = 24
ENTRY_POINTS = "sample-1.dist-info/entry_points.txt"
_FILES = {
    "sample-1.dist-info/METADATA": "Name: sample\nVersion: 1\n",
    ENTRY_POINTS: """
[evalharness.backends]
linear = sample.backend:Linear
[evalharness.kinds]
echo = sample.kind:Echo
[evalharness.metrics]
mae = sample.metrics:mae
mse = sample.metrics:mse
""",
    "sample/__init__.py": "",
    "sample/constants.py": "POWER = 1\n",
    "sample/metrics.py": """
from evalharness.plugins import Metric, average_over_rows

def compute_error(target, prediction):
    from .constants import POWER
    return abs(target - prediction) ** POWER

mae = Metric(average_over_rows(compute_error), "minimize", 1)
mse = Metric(average_over_rows(lambda target, prediction: (target - prediction) ** 2), "minimize", 1)
""",
    "sample/backend.py": """
import os
import numpy as np
from pydantic import BaseModel, Field
from evalharness import Backend
from evalharness.plugins import EmbeddingBatch

OFFSET = 0

class Settings(BaseModel):
    shift: float = Field(default_factory=lambda: float(os.environ.get("SAMPLE_SHIFT", 0)))

class Linear(Backend):
    settings_type = Settings

    @classmethod
    def matches_source(cls, source):
        return source == "linear"

    def get_revision(self):
        return "1"

    def encode_texts(self, texts, role):
        vectors = np.array([[float(text) + self.settings.shift + OFFSET] for text in texts], np.float32)
        yield range(len(texts)), EmbeddingBatch(vectors)
""",
    "sample/kind.py": """
import numpy as np
from evalharness.plugins import Evaluator, Metric, Predictions, TaskKind, TaskSpec, TextEncoder, average_over_rows

def build_column(numbers):
    return np.array(numbers, float)

def count_errors(target, prediction):
    return float(target != prediction)

class Spec(TaskSpec):
    bias: float = 0
    protocols: list[str] = ["echo"]

class EchoEvaluator(Evaluator):
    requires = frozenset({TextEncoder})

    def predict(self, job, engine):
        result = engine.embed_texts(job.evaluation.texts[0])
        numbers = result.vectors[result.row_indices, 0].astype(float) + job.task.bias
        return Predictions(build_column(numbers), stats=result.stats)

class Echo(TaskKind):
    spec_type = Spec

    def build_examples(self, spec, table):
        numbers = list(map(float, table.columns[spec.label]))
        return table.build_examples(np.zeros(len(numbers), int), answers=build_column(numbers))

    def get_evaluators(self, spec):
        return {"echo": EchoEvaluator()}

    def get_metrics(self, spec):
        return {"errors": Metric(average_over_rows(count_errors), "minimize")}

    def score_examples(self, targets, predictions):
        return -np.array(list(map(count_errors, targets, predictions)))
""",
}


def write_package():
    for name, text in _FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    write_csv(["text", "label"], [(index, index) for index in range(ROW_COUNT)], "rows.csv")
    write_suite(task={"metrics": "mae"})


def write_suite(**tasks):
    defaults = {"kind": "echo", "dataset": "./rows.csv", "texts": "text"}
    Path("custom.yaml").write_text(yaml.safe_dump({"defaults": defaults, "tasks": tasks}))


def unload_package():
    """Reset the state that a new process would not have."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]
    for registry in BACKENDS, KINDS, PLUGIN_METRICS:
        vars(registry).pop("plugins", None)
        registry._objects.clear()
    _scan_entry_points.cache_clear()
    importlib.invalidate_caches()


def edit_file(name, old_text, new_text, unload=True):
    text = Path(name).read_text()
    assert old_text in text
    Path(name).write_text(text.replace(old_text, new_text))
    if unload:
        unload_package()
