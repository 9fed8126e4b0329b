"""Zero-shot and few-shot prompting."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evalharness.backends.capabilities import LanguageModel, Prompt, Response, find_prefix_indices
from evalharness.common.arrays import Array
from evalharness.inference.engine import InferenceEngine
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.protocols.multiple_choice import select_best
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import TaskSpec

_MIN_REMAINDER = 1e-7  # float32 log-probabilities cannot resolve a smaller difference


class PromptEvaluator(Evaluator):
    """Scores each of the template's answers as a continuation. A kind overrides the steps that differ."""

    requires = frozenset({LanguageModel})
    uses_shots = True

    def predict(self, job: EvaluationJob, engine: InferenceEngine) -> Predictions:
        prompts = self.build_prompts(job)
        result = engine.score_continuations(prompts)
        scores = list(map(_subtract_extensions, result.values, prompts))
        return replace(self.decode_scores(job, scores), stats=result.stats)

    def decode_scores(self, job: EvaluationJob, scores: list[Array]) -> Predictions:
        return select_best(job.evaluation, scores)

    def build_prompts(self, job: EvaluationJob) -> list[Prompt]:
        shots = []
        for row in range(len(job.shots or ())):
            assert job.shots
            prompt = self._format_row(job.task, job.shots, row)
            shots.append((prompt.question, self.format_shot_answer(job, prompt, job.shots.labels[row], row)))
        prompts = (self._format_row(job.task, job.evaluation, row) for row in range(len(job.evaluation)))
        return [prompt._replace(shots=shots) for prompt in prompts]

    def format_shot_answer(self, job: EvaluationJob, prompt: Prompt, label: int, row: int) -> str:
        return prompt.continuations[label]

    def format_continuations(self, spec: TaskSpec, examples: Examples, row: int, fields: dict[str, str]) -> list[str]:
        """Return the continuations of one row. An override may add to the template's `fields`."""
        return spec.prompt.answers if spec.prompt else []

    def _format_row(self, spec: TaskSpec, examples: Examples, row: int) -> Prompt:
        assert spec.prompt
        fields = {name: str(column[row]).strip() for name, column in examples.fields.items()}
        fields["topic"] = spec.name.partition("/")[2].replace("_", " ")
        continuations = self.format_continuations(spec, examples, row, fields)
        return Prompt(spec.prompt.intro.format_map(fields), (), spec.prompt.question.format_map(fields), continuations)


def find_word_prefixes(continuations: Sequence[str]) -> list[int]:
    return find_prefix_indices([re.findall(r"\w+|\W", text) for text in continuations])


def _subtract_extensions(response: Response[Array], prompt: Prompt) -> Array:
    """Return the log-likelihoods of the continuations as mutually exclusive events.

    P("refund") includes P("refund denied"), so the extension could never be more likely. Subtract from each
    continuation the probabilities of its extensions. Without the model's tokens, prefixes are matched by words.
    """
    scores, texts = response.value.astype(np.float64), prompt.continuations
    prefix_indices = response.prefix_indices or find_word_prefixes(texts)
    remainders = dict.fromkeys(texts, 1.0)
    # Keyed by text, so that a repeated choice is subtracted once, and from every copy of its prefix.
    for score, prefix_index in dict(zip(texts, zip(scores, prefix_indices, strict=True), strict=True)).values():
        if prefix_index >= 0 and np.isfinite(scores[prefix_index]):
            remainders[texts[prefix_index]] -= np.exp(min(score - scores[prefix_index], 0))
    return scores + np.log([max(remainders[text], _MIN_REMAINDER) for text in texts])
