"""Files in the SQuAD format."""

import json
from pathlib import Path

import pytest

from tests import tiny_hub
from tests.helpers import KeywordOracle, read_prediction_table, score_task


@pytest.mark.slow
def test_squad_format_is_inferred():
    rows = tiny_hub.generate_squad(90, 0, unanswerable=True)
    passages = [
        {
            "context": row["context"],
            "qas": [
                {
                    "id": row["id"],
                    "question": row["question"],
                    "answers": [
                        dict(zip(row["answers"], values, strict=True))
                        for values in zip(*row["answers"].values(), strict=True)
                    ],
                }
            ],
        }
        for row in rows
    ]
    Path("qa.json").write_text(json.dumps({"version": "v2.0", "data": [{"title": "T", "paragraphs": passages}]}))
    result = score_task(KeywordOracle(), "qa.json", protocol="probe")
    assert read_prediction_table(result).id.tolist() == list(rows["id"]) and result.metrics["has_answer_f1"] > 0.9
