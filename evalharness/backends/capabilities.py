"""The inference capabilities that a back end can implement, with their request and output types."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, Self

from evalharness.common.arrays import Array, Vectors

type Batches[T] = Iterable[tuple[Sequence[int] | Array, T]]  # request indices and their outputs, in any order
type Responses[T] = Batches[Sequence[Response[T] | T]]  # a bare value is a response with the default metadata
type TextRole = Literal["query", "document"] | None  # None outside retrieval
type HeadType = Literal["classification", "regression", "multiple_choice", "question_answering"]


class EmbeddingBatch(NamedTuple):
    """The vectors of one batch of texts.

    Attributes:
        vectors: One row per text. The engine may keep the array without copying it.
        truncated: Whether each text exceeded the model's length limit. Empty if none did.
        word_count: The number of words in the texts, for a model with a vocabulary.
        unknown_word_count: The number of out-of-vocabulary words.
    """

    vectors: Vectors
    truncated: Sequence[bool] = ()
    word_count: int = 0
    unknown_word_count: int = 0


class TokenVectors(NamedTuple):
    """The token vectors of one text.

    Attributes:
        vectors: An array of shape (tokens, dim).
        offsets: An array of shape (tokens, 2). Token `i` is `text[offsets[i, 0] : offsets[i, 1]]`.
        truncated: Whether the text exceeded the model's length limit.
    """

    vectors: Vectors
    offsets: Array
    truncated: bool = False


class Prompt(NamedTuple):
    """A few-shot prompt, available as plain `text` and as chat `messages`.

    Attributes:
        intro: The instruction that precedes the shots.
        shots: The few-shot examples, as (question, answer) pairs.
        question: The question to answer.
        continuations: The candidate answers to score.
    """

    intro: str
    shots: Sequence[tuple[str, str]]
    question: str
    continuations: Sequence[str] = ()

    @property
    def text(self) -> str:
        return "".join([self.intro, *(f"{question}{answer}\n\n" for question, answer in self.shots), self.question])

    @property
    def messages(self) -> list[dict[str, str]]:
        turns = [*(text for question, answer in self.shots for text in (question, answer.lstrip())), self.question]
        turns[0] = self.intro + turns[0]
        return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]


class GenerationConfig(NamedTuple):
    """The limits of greedy decoding.

    Attributes:
        max_new_tokens: The maximum number of tokens to generate, at least 1.
        stop: The stop sequences. The engine truncates each text at the first one, and strips whitespace.
    """

    max_new_tokens: int = 32
    stop: tuple[str, ...] = ("\n",)


class Response[T](NamedTuple):
    """The output for one prompt or row.

    Attributes:
        value: The log-likelihoods, generated text, logits or answer span.
        dropped_shot_count: The number of shots that were dropped to satisfy the model's length limit.
        truncated: Whether the question or row itself was truncated.
        unparsed: Whether no answer could be parsed from the model's reply.
        prefix_indices: `find_prefix_indices` of the continuations' tokens, if they are known.
    """

    value: T
    dropped_shot_count: int = 0
    truncated: bool = False
    unparsed: bool = False
    prefix_indices: Sequence[int] | None = None


class AnswerSpan(NamedTuple):
    """An extracted answer.

    Attributes:
        start: The offset of the answer's first character in the passage.
        end: The offset after the answer's last character.
        confidence: The answer's score minus the no-answer score.
    """

    start: int
    end: int
    confidence: float


class HeadInfo(NamedTuple):
    """The description of a task head.

    Attributes:
        type: The head type.
        labels: The name of each logit.
        label_map: The user's replacement names for `labels`.
    """

    type: HeadType
    labels: Sequence[str] = ()
    label_map: Mapping[str, str] = {}


class TextEncoder(Protocol):
    """A model that computes one vector per text."""

    def encode_texts(self, texts: list[str], role: TextRole) -> Batches[EmbeddingBatch | Vectors]:
        """Encode texts in batches.

        Args:
            texts: The texts to encode.
            role: Whether `texts` are queries or documents, or None outside retrieval.

        Yields:
            A batch's indices, and its vectors.
        """


class TokenEncoder(Protocol):
    """A model that computes one vector per token."""

    def encode_tokens(self, texts: list[str]) -> Batches[Sequence[TokenVectors | tuple[Any, ...]]]:
        """Encode each text's tokens in batches.

        Args:
            texts: The texts to encode.

        Yields:
            A batch's indices, and each text's token vectors and character offsets.
        """


class LanguageModel(Protocol):
    """A model that can be prompted. Truncation drops a prompt's shots, last first, then its question's start."""

    def score_continuations(self, prompts: list[Prompt]) -> Responses[Array | Sequence[float]]:
        """Score each prompt's continuations.

        Args:
            prompts: The prompts, with their continuations.

        Yields:
            A batch's indices, and each prompt's log-likelihoods: one per continuation, finite or minus infinity.
        """

    def generate_texts(self, prompts: list[Prompt], config: GenerationConfig) -> Responses[str]:
        """Decode each prompt greedily.

        Args:
            prompts: The prompts to continue.
            config: The token limit and the stop sequences.

        Yields:
            A batch's indices, and each prompt's continuation.
        """


class ChatModel(Protocol):
    """A model without log-likelihoods. The engine adapts it to `LanguageModel` by parsing its replies."""

    def generate_replies(self, prompts: list[Prompt], config: GenerationConfig) -> Responses[str]:
        """Reply to each prompt's `messages`.

        Args:
            prompts: The prompts to reply to.
            config: The token limit. The engine applies the stop sequences.

        Yields:
            A batch's indices, and each prompt's unprocessed reply.
        """


class Classifier(Protocol):
    """A checkpoint's task head. A question-answering head needs `find_answer_spans`, any other `compute_logits`."""

    def get_head_info(self) -> HeadInfo:
        """Describe the head, without loading weights.

        Returns:
            The head's type and labels.
        """

    def compute_logits(self, rows: list[Sequence[str]]) -> Responses[Array | Sequence[float]]:
        """Apply a classification, regression or multiple-choice head.

        Args:
            rows: The inputs, each one text or a pair.

        Yields:
            A batch's indices, and each row's logits.
        """

    def find_answer_spans(self, rows: list[Sequence[str]]) -> Responses[AnswerSpan]:
        """Apply a question-answering head.

        Args:
            rows: The (question, passage) pairs.

        Yields:
            A batch's indices, and each row's best span.
        """


class Fittable(Protocol):
    """A model that learns its vocabulary or weights from unlabelled texts."""

    def fit_texts(self, texts: list[str]) -> Self:
        """Fit a copy of the model. This back end must not change.

        Args:
            texts: The unlabelled texts to fit on.

        Returns:
            The new back end.
        """


class WordVocabulary(Protocol):
    """A model with a word vocabulary."""

    def get_vocabulary(self, max_words: int) -> tuple[list[str], Array]:
        """List the most frequent words.

        Args:
            max_words: The maximum number of words.

        Returns:
            The words and their vectors.
        """


def find_prefix_indices(sequences: Sequence[Sequence[Hashable]]) -> list[int]:
    """For each of `sequences`, return the index of the longest sequence that is its proper prefix, or -1."""
    keys = [tuple(tokens) for tokens in sequences]
    index_by_key = {key: index for index, key in enumerate(keys)}
    return [
        next((index_by_key[key[:end]] for end in range(len(key) - 1, 0, -1) if key[:end] in index_by_key), -1)
        for key in keys
    ]
