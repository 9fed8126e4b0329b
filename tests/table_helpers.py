"""Write small data files, and load them as a run does."""

import csv
import json
from pathlib import Path

from evalharness import OwnData
from evalharness.runner.task_loader import TaskLoader
from evalharness.runner.task_registry import select_tasks


def write_csv(header, rows, name="data.csv"):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows] if header else rows)
    return name


def write_json_lines(records, name="data.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def load_task(path, **options):
    """Return the task and its scored examples."""
    loader = TaskLoader(None, 0)
    [(_, task)] = select_tasks([path if path.endswith(".yaml") else OwnData(path, **options)], loader)
    return task, loader.load_scored(task, task.split, None)
