"""Word analogies: a is to b as c is to the word nearest to b − a + c, excluding a, b and c."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from evalharness.backends.capabilities import WordVocabulary
from evalharness.common.arrays import Array, find_distinct, normalize_rows, to_dense, to_object_array
from evalharness.common.errors import InputError, NotApplicable
from evalharness.kinds.base import TaskKind
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.similarity import SimilarityEvaluator
from evalharness.scoring.metric import Metric
from evalharness.scoring.metrics import COVERAGE, average_over_rows, restrict_to_known
from evalharness.scoring.squad_metrics import compute_answer_f1
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import Rules, TaskSpec
from evalharness.tasks.split_table import SplitTable

_MAX_CANDIDATE_COUNT = 300_000  # as in gensim
_CANDIDATE_BATCH_SIZE = 16_384
_EXCLUSION_PENALTY = np.float32(100)  # much larger than any sum of cosines


class AnalogySpec(TaskSpec):
    answers: str = Field(min_length=1)  # a column that lists the accepted fourth words
    candidates: Literal["task", "vocabulary"] = "task"

    @property
    def kind_columns(self) -> list[str | None]:
        return [self.answers]

    def get_rules(self) -> Rules:
        return super().get_rules() | {"an analogy task needs two pairs of words as its 'texts'": len(self.texts) == 2}


class Analogy(TaskKind[AnalogySpec]):
    spec_type = AnalogySpec

    def build_examples(self, spec: AnalogySpec, table: SplitTable) -> Examples:
        table = table.convert_cells()
        pairs, answers = dict.fromkeys(table.texts[0] + table.texts[1]), table.read_text_lists(spec.answers)
        if invalid_pairs := [pair for pair in pairs if len(pair.split()) != 2]:
            raise InputError(f"each of 'texts' should be two words, but got {invalid_pairs[0][:80]!r}")
        labels, words = np.array(list(map(bool, answers)), np.int64), list(dict.fromkeys(" ".join(pairs).split()))
        return table.build_examples(labels, labels > 0, answers=to_object_array(answers), background=words)

    def get_metrics(self, spec: AnalogySpec) -> Mapping[str, Metric]:
        prepare = average_over_rows(lambda accepted, word: word != "" and word in map(str.casefold, accepted))
        return {"accuracy": Metric(prepare), "known_accuracy": Metric(restrict_to_known(prepare)), "coverage": COVERAGE}

    def get_evaluators(self, spec: AnalogySpec) -> Mapping[str, Evaluator]:
        return {"similarity": SimilarityEvaluator(_solve_analogies)}

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        return np.array(list(map(compute_answer_f1, targets, predictions)))


def _solve_analogies(job: EvaluationJob, provider: EmbeddingProvider) -> Predictions:
    """Predict a case-folded word per question, or an empty string if the question has an out-of-vocabulary word."""
    pairs, pair_indices = find_distinct(job.evaluation.all_texts)
    pair_words = [word for pair in pairs for word in pair.split()]
    embeddings = provider.embed_texts([pair_words], is_scored=True)
    questions = np.hstack(np.split(embeddings.indices.reshape(-1, 2)[pair_indices], 2))
    vectors = normalize_rows(to_dense(embeddings.vectors))
    known_indices = np.flatnonzero(vectors.any(axis=1)[questions].all(axis=1))
    if job.task.candidates == "task":
        candidates = job.evaluation.background
        embeddings = provider.embed_texts([candidates], is_scored=False)
        candidate_vectors = to_dense(embeddings.vectors)[embeddings.indices[0]]
    elif provider.engine.has_capability(WordVocabulary):
        candidates, candidate_vectors = provider.engine.backend.get_vocabulary(_MAX_CANDIDATE_COUNT)
    else:
        raise NotApplicable("the model has no word vocabulary, which 'candidates: vocabulary' requires")
    words = list(dict.fromkeys(pair_words))
    folded_words, folded_ids = find_distinct([word.casefold() for word in (*words, *candidates)])
    word_ids, candidate_ids = np.split(folded_ids, [len(words)])
    nearest_indices = _find_nearest(vectors, questions[known_indices, :3], candidate_vectors, word_ids, candidate_ids)
    answers = np.full(len(questions), "", object)
    answers[known_indices] = to_object_array(folded_words)[candidate_ids[nearest_indices]]
    return Predictions(answers)


def _find_nearest(vectors: Array, questions: Array, candidates: Array, word_ids: Array, candidate_ids: Array) -> Array:
    """Return each question's row in `candidates`. Equal ids in `word_ids` and `candidate_ids` denote the same word.

    Questions share few words, so each word's cosines are computed once, and a question only adds three row_indices.
    """
    word_indices, questions = np.unique(questions, return_inverse=True)
    order = np.lexsort(questions.T[::-1])
    group_starts = np.flatnonzero(np.diff(questions[order, :2], axis=0).any(axis=1)) + 1
    best_scores, nearest_indices = np.full(len(questions), -np.inf, np.float32), np.zeros(len(questions), np.int64)
    batch_scores, batch_nearest = best_scores.copy(), nearest_indices.copy()
    for start in range(0, len(candidates), _CANDIDATE_BATCH_SIZE):
        stop = start + _CANDIDATE_BATCH_SIZE
        batch, batch_ids = np.asarray(candidates[start:stop]), candidate_ids[start:stop]
        cosines = vectors[word_indices] @ normalize_rows(batch).T
        cosines[:, ~batch.any(axis=1)] = -_EXCLUSION_PENALTY
        column_indices = np.flatnonzero(np.isin(batch_ids, word_ids[word_indices]))
        match_rows, match_columns = (word_ids[word_indices, None] == batch_ids[column_indices]).nonzero()
        cosines[match_rows, column_indices[match_columns]] = -_EXCLUSION_PENALTY
        for row_indices in np.split(order, group_starts) if order.size else ():
            a, b, _ = questions[row_indices[0]]
            scores = cosines[questions[row_indices, 2]]
            scores += cosines[b] - np.where(cosines[a] == -_EXCLUSION_PENALTY, _EXCLUSION_PENALTY, cosines[a])
            batch_nearest[row_indices] = scores.argmax(axis=1)
            batch_scores[row_indices] = scores[range(len(row_indices)), batch_nearest[row_indices]]
        is_better = batch_scores > best_scores
        best_scores[is_better], nearest_indices[is_better] = batch_scores[is_better], start + batch_nearest[is_better]
    return nearest_indices
