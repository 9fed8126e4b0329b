"""Sample rows, and their round trip through a CSV file."""

import csv
import io
import random
from pathlib import Path

from evalharness import OwnData
from tests import tiny_hub
from tests.helpers import read_prediction_table, score_task

_rng = random.Random(0)
ROWS = [
    (f"{tiny_hub.generate_sentence(_rng)} Café, déjà {tiny_hub.KEYWORDS[row % 2]}; “so”", ["bad", "good"][row % 2])
    for row in range(40)
]
ROWS += [('He said "no", twice', "bad"), ("None", "good"), ("NA", "bad"), ("007", "good")]
PAIRS = [(tiny_hub.generate_sentence(_rng), tiny_hub.generate_sentence(_rng), row / 8) for row in range(30)]


def format_csv(rows, header=("text", "label"), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return text.getvalue()


def load_rows(content, file_name="reviews.csv", **columns):
    """Write `content` to `file_name` unless `content` is None, and return the texts and labels that a run reads."""
    if content is not None:
        Path(file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    result = score_task(lambda texts: [[len(text), 1] for text in texts], OwnData(file_name, **columns))
    table = read_prediction_table(result)
    class_names = result.data.labels
    labels = [class_names[index].lower() for index in table.label] if class_names else table.label
    return list(zip(table.text, labels, strict=True))
