"""Retrieval metrics, as trec_eval defines them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from evalharness.scoring.metric import Metric
from evalharness.scoring.metrics import average_over_rows

type Judgements = Sequence[Mapping[str, Any]]  # each has a document's "id" and its "grade"


def _get_relevant_grades(judgements: Judgements) -> dict[str, int]:
    return {judgement["id"]: judgement["grade"] for judgement in judgements if judgement["grade"] > 0}


def compute_ndcg(judgements: Judgements, ranked_ids: Sequence[str], depth: int = 10) -> float:
    def compute_dcg(gains: Sequence[int]) -> float:
        return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:depth], 1))

    grades = _get_relevant_grades(judgements)
    ideal_dcg = compute_dcg(sorted(grades.values(), reverse=True))
    return compute_dcg([grades.get(document_id, 0) for document_id in ranked_ids]) / (ideal_dcg or 1)


def _compute_average_precision(judgements: Judgements, ranked_ids: Sequence[str], depth: int) -> float:
    grades = _get_relevant_grades(judgements)
    ranks = [rank for rank, document_id in enumerate(ranked_ids[:depth], 1) if document_id in grades]
    return sum(hit_count / rank for hit_count, rank in enumerate(ranks, 1)) / (len(grades) or 1)


def _compute_recall(judgements: Judgements, ranked_ids: Sequence[str], depth: int) -> float:
    grades = _get_relevant_grades(judgements)
    return len(grades.keys() & ranked_ids[:depth]) / (len(grades) or 1)


RANKING_METRICS = {
    f"{name}_at_{depth}": Metric(average_over_rows(partial(score_query, depth=depth)))
    for name, score_query in (("ndcg", compute_ndcg), ("map", _compute_average_precision), ("recall", _compute_recall))
    for depth in (10, 100)
}
