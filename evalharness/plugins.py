"""The public API for adding a task kind, a back end or a metric. See docs/architecture.md."""

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.capabilities import (
    AnswerSpan,
    ChatModel,
    Classifier,
    EmbeddingBatch,
    Fittable,
    GenerationConfig,
    HeadInfo,
    LanguageModel,
    Prompt,
    Response,
    TextEncoder,
    TokenEncoder,
    TokenVectors,
    WordVocabulary,
)
from evalharness.backends.finetuning import FineTuner, Hyperparameters, TrainingSet
from evalharness.inference.engine import InferenceEngine
from evalharness.inference.operations import EmbeddingResult, InferenceResult
from evalharness.inference.stats import InferenceStats
from evalharness.kinds.base import TaskKind
from evalharness.protocols.evaluator import EvaluationJob, Evaluator, Predictions
from evalharness.scoring.metric import Metric, Scorer
from evalharness.scoring.metrics import average_over_rows
from evalharness.tasks.examples import Examples
from evalharness.tasks.spec import TaskSpec
from evalharness.tasks.split_table import SplitTable
