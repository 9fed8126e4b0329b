"""Ranks a corpus for each query, by exact search. One batch of document vectors is in memory at a time."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from evalharness.common import progress
from evalharness.common.arrays import Array, to_object_array
from evalharness.kinds.base import TaskKind
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.search import TopDocuments
from evalharness.protocols.similarity import SimilarityEvaluator
from evalharness.scoring.metric import Metric
from evalharness.scoring.ranking import RANKING_METRICS, compute_ndcg
from evalharness.tasks.data_reader import DataReader
from evalharness.tasks.examples import Examples
from evalharness.tasks.sources.base import ColumnSource
from evalharness.tasks.sources.qrels import QRELS_COLUMNS
from evalharness.tasks.sources.retrieval_data import find_qrels_files, read_collection
from evalharness.tasks.spec import NonEmptyStrings, OneOrMoreStrings, TaskSpec, TextTemplates
from evalharness.tasks.task_inference import InferredSuite, UserDataset

_DOCUMENT_BATCH_SIZE = 16_384


class RetrievalSpec(TaskSpec):
    split: str = "test"
    texts: TextTemplates = Field(default=["text"])
    metrics: NonEmptyStrings = Field(default=["ndcg_at_10"])
    breakdowns: OneOrMoreStrings = Field(default=["map_at_100", "recall_at_10", "recall_at_100"])
    protocols: NonEmptyStrings = Field(default=["similarity"])


class Retrieval(TaskKind[RetrievalSpec]):
    spec_type = RetrievalSpec
    dropped_row_description = "judged query id(s) with no query text"

    def load_examples(self, spec: RetrievalSpec, reader: DataReader, config: str | None, split: str) -> Examples:
        def open_config(config_name: str | None) -> ColumnSource:  # BeIR stores judgements in a separate repository
            return reader.open_source(dataset.removesuffix("-qrels") if config_name else dataset, config_name or config)

        dataset = str(spec.dataset)
        return read_collection(reader.locate_dataset(dataset), split, open_config)

    def get_metrics(self, spec: RetrievalSpec) -> Mapping[str, Metric]:
        return RANKING_METRICS

    def get_evaluators(self, spec: RetrievalSpec) -> Mapping[str, Evaluator]:
        return {"similarity": SimilarityEvaluator(_search_corpus, get_corpus=lambda examples: examples.background)}

    def score_examples(self, targets: Sequence[Any], predictions: Sequence[Any]) -> Array:
        return np.array(list(map(compute_ndcg, targets, predictions)))

    def infer_suite(self, dataset: UserDataset) -> InferredSuite | None:
        if dataset.is_file:
            return None
        is_beir_directory = find_qrels_files(Path(dataset.reader.locate_dataset(dataset.location)))
        if not (is_beir_directory or set(dataset.column_names) >= set(QRELS_COLUMNS)):
            return None
        subset = "" if dataset.config in ("default", "qrels") else dataset.config.removesuffix("-qrels")
        title = f"{Path(dataset.location).resolve().name.removesuffix('-qrels')} {subset}"
        return InferredSuite(title, {"retrieval": {"dataset": dataset.location, "config": dataset.config or None}})


def _search_corpus(job: EvaluationJob, provider: EmbeddingProvider) -> Predictions:
    """Rank the documents, which are sorted by id. Among equal scores the greater id ranks first, as in trec_eval."""
    examples = job.evaluation
    queries, documents, document_ids = examples.texts[0], examples.background, examples.background_ids
    # In some collections each query is also a document, which it must not retrieve.
    query_ids = set(examples.ids.tolist())
    indices_by_id = {document_id: index for index, document_id in enumerate(document_ids) if document_id in query_ids}
    self_indices = np.array([indices_by_id.get(query_id, -1) for query_id in examples.ids])
    self_indices[[query not in documents[index] for query, index in zip(queries, self_indices, strict=True)]] = -1
    top_documents = TopDocuments(
        provider.engine.backend, provider.embed_texts([queries], is_scored=True, role="query"), self_indices
    )
    with progress.track_step("  searching", len(documents)) as advance:
        for start in range(0, len(documents), _DOCUMENT_BATCH_SIZE):
            batch = documents[start : start + _DOCUMENT_BATCH_SIZE]
            top_documents.add_batch(provider.embed_texts([batch], is_scored=True, role="document"), start)
            advance(len(batch))
    rankings = top_documents.get_rankings()
    return Predictions(
        to_object_array([[document_ids[index] for index in indices] for indices, _ in rankings]),
        to_object_array([scores.tolist() for _, scores in rankings]),
    )
