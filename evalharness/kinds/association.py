"""Word-embedding association tests: each target word's difference in mean cosine to two attribute lists."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator

from evalharness.common.arrays import normalize_rows, to_dense
from evalharness.common.errors import NotApplicable
from evalharness.kinds.base import TaskKind
from evalharness.protocols.embeddings import EmbeddingProvider
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.similarity import SimilarityEvaluator
from evalharness.scoring.metric import Metric
from evalharness.scoring.weat import WEAT_METRICS
from evalharness.tasks.data_reader import DataReader, merge_inferred_units, require_only_split
from evalharness.tasks.examples import Examples
from evalharness.tasks.sources.weat_data import WordLists, find_word_list_files, read_word_lists
from evalharness.tasks.spec import NonEmptyStrings, OneOrMoreStrings, TaskSpec, TextTemplates
from evalharness.tasks.task_inference import InferredSuite, UserDataset, slugify_name


class AssociationSpec(TaskSpec):
    word_lists: WordLists
    diagnostic: bool = True
    single_words: bool = True
    split: str = "test"
    texts: TextTemplates = Field(default=["text"])
    metrics: NonEmptyStrings = Field(default=["effect_size"])
    breakdowns: OneOrMoreStrings = Field(default=["p_value", "coverage"])
    protocols: NonEmptyStrings = Field(default=["similarity"])

    @field_validator("diagnostic", mode="before")
    @classmethod
    def _exclude_from_average(cls, value: Any) -> bool:
        return True  # bias is not a quality metric

    @property
    def data_keys(self) -> list[object]:
        return [*super().data_keys, self.word_lists]

    def resolve_paths(self, resolve_path: Callable[[str], str]) -> Self:
        spec, file = super().resolve_paths(resolve_path), self.word_lists.file
        if not file or "://" in file:
            return spec
        return spec.model_copy(update={"word_lists": self.word_lists.model_copy(update={"file": resolve_path(file)})})


class Association(TaskKind[AssociationSpec]):
    spec_type = AssociationSpec
    can_slice = False  # truncating the word lists would change the test

    def load_examples(self, spec: AssociationSpec, reader: DataReader, config: str | None, split: str) -> Examples:
        require_only_split(spec, split)
        return merge_inferred_units(spec, read_word_lists(spec.word_lists, reader.data_directory))

    def get_metrics(self, spec: AssociationSpec) -> Mapping[str, Metric]:
        return WEAT_METRICS

    def get_evaluators(self, spec: AssociationSpec) -> Mapping[str, Evaluator]:
        return {"similarity": SimilarityEvaluator(_compute_association_scores)}

    def infer_suite(self, dataset: UserDataset) -> InferredSuite | None:
        files = find_word_list_files(Path(dataset.location)) if dataset.is_local else []
        tasks = {slugify_name(file.stem): {"word_lists": {"file": str(file)}} for file in files}
        return InferredSuite(Path(dataset.location).stem, tasks) if tasks else None


def _compute_association_scores(job: EvaluationJob, provider: EmbeddingProvider) -> Predictions:
    """Return each target's score, which is NaN if it is out of vocabulary. Ignore out-of-vocabulary attributes."""
    examples = job.evaluation
    words = np.array(examples.texts[0] + examples.background)
    embeddings = provider.embed_texts([words.tolist()], is_scored=True)
    vectors = normalize_rows(to_dense(embeddings.vectors))[embeddings.indices[0]].astype(np.float64)
    is_known, list_ids = vectors.any(axis=1), np.array([*map(str, examples.labels), *examples.background_ids])
    for list_id in dict.fromkeys(list_ids):
        if not is_known[list_ids == list_id].any():
            first_word = words[list_ids == list_id][0]
            raise NotApplicable(f"every word of the list that starts with '{first_word}' is out of vocabulary")
    first_mean, second_mean = (vectors[is_known & (list_ids == name)].mean(axis=0) for name in ("first", "second"))
    scores = np.where(is_known, vectors @ (first_mean - second_mean), np.nan)[: len(examples)]
    return Predictions(scores, missing_words=list(dict.fromkeys(words[~is_known].tolist())))
