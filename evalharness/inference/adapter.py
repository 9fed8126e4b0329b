"""The public facade of a model."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

from evalharness.backends.base import Backend, RuntimeOptions, is_builtin
from evalharness.backends.capabilities import TokenVectors, WordVocabulary
from evalharness.common.arrays import Array, Vectors
from evalharness.common.safe_text import redact_secrets
from evalharness.inference.engine import InferenceEngine


class Adapter:
    """A model, as `load` returns it. Its weights are loaded on first use.

    Args:
        backend: The back end to run. A subclass's constructor takes the model's settings, and passes a back end.

    Attributes:
        engine: The engine, which serves every capability of the model.
        source: The reference that the model was loaded from.
        description: The description in reports.
        trained_on: The suites, groups or tasks whose data the model was trained on.
    """

    def __init__(self, backend: Backend) -> None:
        self.engine = InferenceEngine(backend)
        self.source, self.description = backend.source or self.name, backend.description
        self.trained_on: Sequence[str] = ()
        self.reload: Callable[[RuntimeOptions], Adapter] | None = None  # recreates the model with other options

    def __copy__(self) -> Self:
        adapter = object.__new__(type(self))
        vars(adapter).update(vars(self), engine=copy(self.engine))
        if is_builtin(type(self.engine.backend)):  # weights that the copy loads are then freed with it
            adapter.engine.backend = copy(self.engine.backend)
        return adapter

    @property
    def name(self) -> str:
        """The model's name in results and messages."""
        return self.engine.name

    @name.setter
    def name(self, name: str) -> None:
        self.engine.name = self.engine.backend.name = name

    @property
    def fingerprint(self) -> str | None:
        """A hash that changes whenever the outputs may, or None if the model has no revision."""
        return self.engine.fingerprint

    @property
    def revision(self) -> str | None:
        """The revision of the weights, or None if it is unknown."""
        revision = self.engine.backend.get_revision()
        return revision if revision is None or is_builtin(type(self.engine.backend)) else redact_secrets(str(revision))

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that affect the outputs, without secrets."""
        return self.engine.backend.redact_settings(self.engine.backend.get_settings())

    @property
    def hidden_settings(self) -> Mapping[str, str]:
        """The placeholder of each setting that may be a secret."""
        return self.engine.backend.hidden_settings

    @property
    def required_settings(self) -> Collection[str]:
        """The names of the settings without a default."""
        return self.engine.backend.required_settings

    @property
    def prefixes(self) -> tuple[str, str]:
        """The prefixes of queries and of documents in retrieval."""
        prefixes = self.engine.backend.prefixes
        return prefixes.get("query", ""), prefixes.get("document", "")

    @property
    def needs_fit(self) -> bool:
        """Whether `fit` must be called before encoding."""
        return self.engine.backend.needs_fit

    @property
    def keyed_vectors(self) -> Any:
        """A word-vector model as gensim's `KeyedVectors` or `FastTextKeyedVectors`."""
        return self.engine.backend.keyed_vectors

    def vocabulary(self, max_words: int) -> tuple[list[str], Array] | None:
        """Return the most frequent words.

        Args:
            max_words: The maximum number of words.

        Returns:
            The words and their vectors, or None if the model has no word vocabulary.
        """
        return self.engine.backend.get_vocabulary(max_words) if self.engine.has_capability(WordVocabulary) else None

    def encode(self, texts: Iterable[str]) -> Vectors:
        """Compute one vector per text. A truncation is logged as a warning.

        Args:
            texts: The texts to encode.

        Returns:
            One float32 row per text: an ndarray, or a SciPy CSR array for count vectors.

        Raises:
            InputError: If `texts` is not a list of strings, or the model's output is invalid.
            NotApplicable: If the model has no text vectors.
        """
        # For cheap vectors, recomputing a repeated text costs less than copying all the rows.
        deduplicate = self.engine.backend.is_cacheable
        vectors, row_indices, stats = self.engine.embed_texts(texts, use_cache=False, deduplicate=deduplicate)
        if stats.truncated_count:
            logging.getLogger("evalharness").warning(
                "%s: truncated %d text(s) that were longer than its limit", self.name, stats.truncated_count
            )
        return vectors if vectors.shape[0] == len(row_indices) else vectors[row_indices]

    def encode_tokens(self, texts: Iterable[str]) -> list[TokenVectors]:
        """Compute one vector per token.

        Args:
            texts: The texts to encode.

        Returns:
            Each text's token vectors and character offsets.

        Raises:
            InputError: If `texts` is not a list of strings, or the model's output is invalid.
            NotApplicable: If the model has no token vectors.
        """
        return self.engine.embed_tokens(texts, use_cache=False).values

    def fit(self, texts: Iterable[str]) -> Self:
        """Learn the vocabulary and weights, replacing any previous fit.

        Args:
            texts: The unlabelled texts to fit on.

        Returns:
            This adapter.

        Raises:
            InputError: If the model cannot be fitted, or `texts` has too few words.
        """
        self.engine, self.reload = self.engine.fit_texts(texts), None
        self.engine.owns_backend = False  # a run must not close a model that the caller owns
        return self

    def close(self) -> None:
        """Release the back end's resources."""
        self.engine.backend.close()
