"""Exact match and token F1 of answers, by SQuAD's official rules, which ReCoRD shares."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from evalharness.common.arrays import Array
from evalharness.scoring.metric import Metric, WeightedMetric
from evalharness.scoring.metrics import prepare_mean

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")
_EXACT_MATCH, _F1 = 0, 1  # indices into the result of `score_answer`


def tokenize_answer(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def score_answer(accepted_answers: Sequence[str], prediction: str, may_abstain: bool) -> tuple[float, float]:
    """Return the exact match and the F1 of `prediction`, each against the best of `accepted_answers`."""
    tokens, references = tokenize_answer(prediction), list(map(tokenize_answer, accepted_answers))
    if may_abstain:  # SQuAD 2.0 ignores an answer such as ".", which an abstention would match
        references = list(filter(None, references))
        if not references:
            return float(not tokens), float(not tokens)
    overlaps = [((Counter(tokens) & Counter(reference)).total(), len(reference)) for reference in references]
    f1_scores = [2 * overlap / (len(tokens) + length) for overlap, length in overlaps if overlap]
    return float(tokens in references), max(f1_scores, default=0.0)


def compute_answer_f1(accepted_answers: Sequence[str], prediction: str) -> float:
    return score_answer(accepted_answers, prediction, may_abstain=True)[_F1]


def _build_metric(score_index: int, may_abstain: bool, is_answerable: bool | None = None) -> Metric:
    """Build a metric. Unless None, `is_answerable` restricts it to answerable or unanswerable questions."""

    def prepare_metric(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
        scores = [score_answer(*pair, may_abstain)[score_index] for pair in zip(targets, predictions, strict=True)]
        is_counted = [is_answerable in (None, bool(accepted_answers)) for accepted_answers in targets]
        return prepare_mean(np.array(scores), np.array(is_counted))

    return Metric(prepare_metric, splits_ties=not may_abstain)


ANSWER_METRICS = {"exact_match": _build_metric(_EXACT_MATCH, False), "f1": _build_metric(_F1, False)}
ABSTENTION_METRICS = {
    "exact_match": _build_metric(_EXACT_MATCH, True),
    "f1": _build_metric(_F1, True),
    "has_answer_exact_match": _build_metric(_EXACT_MATCH, True, is_answerable=True),
    "has_answer_f1": _build_metric(_F1, True, is_answerable=True),
    "no_answer_exact_match": _build_metric(_EXACT_MATCH, True, is_answerable=False),
}
