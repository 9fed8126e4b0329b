"""Format predictions for the evaluation servers of GLUE and SuperGLUE."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from evalharness.common.arrays import Array
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import SubmissionFormat


def format_submission(layout: SubmissionFormat, examples: Examples, predictions: Array) -> str:
    values = (np.clip(predictions, *layout.range).round(3) if layout.range else predictions).tolist()
    labels = [layout.labels[value] for value in values] if layout.labels else values
    rows = [
        {"idx": example_id, "label": label} for example_id, label in zip(examples.ids.tolist(), labels, strict=True)
    ]
    if layout.file.endswith(".tsv"):
        return "index\tprediction\n" + "".join(f"{row['idx']}\t{row['label']}\n" for row in rows)
    if layout.nest:
        passages: dict[Any, dict[Any, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for row, passage_id, question_id in zip(rows, *(examples.fields[name] for name in layout.nest), strict=True):
            passages[passage_id][question_id].append(row)
        rows = []
        for passage_id, answers_by_question in passages.items():
            questions = [
                {"idx": question_id, "answers": answers} for question_id, answers in answers_by_question.items()
            ]
            rows.append({"idx": passage_id, "passage": {"questions": questions}})
    return "".join(json.dumps(row) + "\n" for row in rows)
