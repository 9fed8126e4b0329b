"""The base class of every back end."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from evalharness.backends import capabilities
from evalharness.backends.finetuning import FineTuner
from evalharness.backends.hidden_settings import is_access_setting, mask_settings, parse_plugin_settings
from evalharness.common.arrays import Vectors
from evalharness.common.digests import compute_digest
from evalharness.common.errors import InputError
from evalharness.common.loaded_code import record_running_module
from evalharness.common.schema import Schema, validate_schema

# A model's output for this text shows whether weights that cannot be hashed have changed.
SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog, and 27 people say that it is not a very good film."

Similarity = Literal["cosine", "dot", "euclidean", "manhattan"]

# By default, a back end has a capability if it has one of that capability's methods.
_CAPABILITY_METHODS: Mapping[type, tuple[str, ...]] = {
    capabilities.TextEncoder: ("encode_texts",),
    capabilities.TokenEncoder: ("encode_tokens",),
    capabilities.LanguageModel: ("score_continuations", "generate_texts"),
    capabilities.ChatModel: ("generate_replies",),
    capabilities.Classifier: ("get_head_info",),
    FineTuner: ("finetune_model",),
    capabilities.Fittable: ("fit_texts",),
    capabilities.WordVocabulary: ("get_vocabulary",),
}


class RuntimeOptions(Schema):
    """The runtime options of a model. None selects the back end's default.

    Attributes:
        device: A torch device, or "auto".
        dtype: The floating-point type of the weights.
        batch_size: The maximum number of inputs per batch.
    """

    device: Annotated[str, Field(pattern=r"^(auto|(cpu|cuda|mps|xpu|npu|hpu|xla)(:\d+)?)$")] | None = None
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    batch_size: PositiveInt | None = None


class Backend(ABC):
    """A family of models. A subclass implements `get_revision` and the methods of its capabilities.

    The constructor must be cheap: load weights in `load_weights`, or on first use.

    Args:
        source: The model reference without its settings, such as a path.
        settings: The user's settings. `self.settings` is the validated `settings_type` instance.
        runtime: The device, dtype and batch size.

    Attributes:
        settings_type: The pydantic model that validates the settings.
        public_settings: The names of the settings that are never secret.
        description: The default description in reports.
        libraries: The distributions whose versions affect the outputs.
        device: The device to record in results.
        batch_size: The number of inputs per batch. `runtime` overrides it, and `reduce_batch_size` halves it.
        layer_count: The number of layers whose vectors are concatenated in each output vector.
        prefixes: The prefix of each text role.
        applies_prefixes: Whether `encode_texts` adds `prefixes` itself. Otherwise the engine adds them.
        uses_role: Whether the vectors depend on the text role other than through its prefix.
        needs_source: Whether a model file that names this back end must have a `source`.
        needs_fit: Whether `fit_texts` must be called before encoding.
        has_word_similarity: Whether two different words can have similar vectors.
        has_content_revision: Whether the revision is a hash of the weights, rather than a reusable name.
        is_cacheable: Whether computing an output costs more than storing it, or sending it to another process.
        is_hosted: Whether requests cost money, so that the fingerprint omits this package's code.
        is_unstable: Whether one text has been observed to produce two different vectors.
        unsupported_reasons: The message for a request to each absent capability, if not the default one.
        has_finetuning_settings: Whether the user passed settings that only apply to fine-tuning.
        embedding_only_settings: The names of the user's settings that fine-tuning would ignore.

    Raises:
        InputError: If `settings` is invalid.
    """

    settings_type: type[BaseModel] = Schema
    public_settings: Collection[str] = ()
    libraries: tuple[str, ...] = ()
    name = source = description = ""
    device = "cpu"
    batch_size, layer_count = 32, 1
    prefixes: Mapping[capabilities.TextRole, str] = {}
    uses_role = has_word_similarity = is_cacheable = True
    needs_source = needs_fit = applies_prefixes = False
    has_content_revision = is_hosted = is_unstable = has_finetuning_settings = False
    unsupported_reasons: Mapping[type, str] = {}
    embedding_only_settings: Collection[str] = ()

    settings: Any = None
    runtime = RuntimeOptions()
    hidden_settings: Mapping[str, str] = {}  # the placeholder of each setting that may be a secret
    required_settings: Collection[str] = ()  # the settings without a default

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not is_builtin(cls):
            record_running_module(cls.__module__)

    def __init__(
        self, source: str = "", settings: Mapping[str, Any] | None = None, runtime: RuntimeOptions | None = None
    ) -> None:
        self.name = self.name or source or type(self).__name__
        self.source, self.runtime = source, runtime or self.runtime
        self.batch_size = self.runtime.batch_size or self.batch_size
        schema: Any = self.settings_type
        if has_builtin_settings(type(self)):
            self.settings = validate_schema(schema, settings or {}, self.name)
        else:
            self.settings, self.hidden_settings = parse_plugin_settings(type(self), schema, settings or {}, self.name)
            self.required_settings = {name for name, field in schema.model_fields.items() if field.is_required()}

    @classmethod
    def matches_source(cls, source: str) -> bool:
        """Match a model reference.

        Args:
            source: The reference, without its settings.

        Returns:
            Whether this back end handles `source`.
        """
        return False

    @abstractmethod
    def get_revision(self) -> str | None:
        """Identify the weights.

        Returns:
            A string that changes whenever the weights do. With None, nothing is cached or skipped.
        """

    def get_settings(self) -> dict[str, Any]:
        """List the settings that affect the outputs.

        Returns:
            The JSON value of each setting, by name.
        """
        # A plug-in's defaults may have been read from the environment, so only `get_fingerprint` includes them.
        exclude_unset = not has_builtin_settings(type(self))
        return self.settings.model_dump(mode="json", exclude_unset=exclude_unset) if self.settings else {}

    def get_capabilities(self) -> frozenset[type]:
        """List the capabilities, without loading weights.

        Returns:
            The supported protocols: by default, those whose methods exist.
        """
        capability_methods = _CAPABILITY_METHODS.items()
        return frozenset(
            protocol for protocol, names in capability_methods if any(hasattr(self, name) for name in names)
        )

    def get_similarity(self, for_retrieval: bool = False) -> Similarity:
        """Select the function that compares vectors.

        Args:
            for_retrieval: Whether the function compares queries with documents, rather than text pairs.

        Returns:
            The function's name.

        Raises:
            NotApplicable: If the model's vectors are not comparable.
        """
        return "cosine"

    def get_fingerprint(self) -> str | None:
        """Hash the revision and settings. The engine adds the code's hash.

        Returns:
            The hash, or None without a revision.
        """
        revision = self.get_revision()
        settings = self.redact_settings(self.get_settings())
        if isinstance(self.settings, BaseModel) and not has_builtin_settings(type(self)):
            values = self.settings.model_dump(mode="json", fallback=repr)
            omitted_names = self.settings.model_fields_set - settings.keys()  # by an override of `get_settings`
            resolved_values = {name: value for name, value in values.items() if name not in omitted_names}
            settings = {"explicit": settings, "resolved": self.redact_settings(resolved_values)}
        return None if revision is None else compute_digest(type(self).__name__, revision, settings)

    # Do not override. Omits access settings, and replaces the values that may be secret with placeholders.
    def redact_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        if not has_builtin_settings(type(self)):
            settings = mask_settings(type(self), settings)
        return {
            name: value for name, value in {**settings, **self.hidden_settings}.items() if not is_access_setting(name)
        }

    def prepare(self) -> None:  # noqa: B027
        """Download and validate files, so that an error is reported before any task is scored."""

    def load_weights(self, capability: type) -> None:  # noqa: B027
        """Load weights, unless they are loaded. The engine calls this method before every uncached request.

        Args:
            capability: The protocol that the request uses.
        """

    def reduce_batch_size(self) -> bool:
        """Halve the batch size after an out-of-memory error.

        Returns:
            Whether `batch_size` decreased.
        """
        previous_size, self.batch_size = self.batch_size, max(self.batch_size // 2, 1)
        return previous_size > 1

    def close(self) -> None:  # noqa: B027
        """Release the resources that garbage collection does not, such as connections."""


def is_out_of_memory(error: BaseException) -> bool:
    return type(error).__name__ == "OutOfMemoryError"  # by name, because torch takes seconds to import


def is_builtin(cls: type) -> bool:
    return cls.__module__.startswith("evalharness.")


def has_builtin_settings(cls: type[Backend]) -> bool:
    """Return whether the settings of `cls` are defined in this package, and therefore contain no secret."""
    return is_builtin(cls if cls.settings_type is Schema else cls.settings_type)


def validate_layer(model_name: str, layer: object, depth: int | None, first_layer_name: str) -> None:
    if depth is not None and isinstance(layer, int) and not -depth - 1 <= layer <= depth:
        raise InputError(
            f"{model_name}: layer={layer} is out of range; it has layers 0 ({first_layer_name}) to {depth}"
        )


def convert_to_vectors(output: Any, row_count: int, model_name: str, copy: bool = True) -> Vectors:
    """Convert `output`, a list, array, tensor or sparse matrix, to `row_count` float32 vectors, or raise an error."""
    if hasattr(output, "tocsr"):
        from scipy import sparse

        is_converted = not copy and isinstance(output, sparse.csr_array) and output.dtype == np.float32
        vectors = output if is_converted else sparse.csr_array(output, dtype=np.float32, copy=True)
    else:
        output = output.detach().float().cpu() if hasattr(output, "detach") else output
        try:
            vectors = np.asarray(output).astype(np.float32, copy=copy)
        except (TypeError, ValueError) as error:
            raise InputError(f"{model_name} should return an array of numbers: {error}") from None
    if vectors.ndim != 2 or vectors.shape[0] != row_count or not vectors.shape[1]:
        raise InputError(f"{model_name} should return shape ({row_count}, dim), but returned {vectors.shape}")
    return vectors
