"""The settings of each training method for word vectors."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from evalharness.common.schema import Schema
from evalharness.common.size_limits import Dimension, Seed

_WindowSize = Annotated[int, Field(gt=0, le=1000)]


class TrainingConfig(Schema):
    trainer: ClassVar[str]  # module:function, imported on first use
    # The default `epochs` is the number that processes about `target_word_count` words, within `epoch_range`.
    target_word_count: ClassVar[int] = 20_000_000
    epoch_range: ClassVar[tuple[int, int]] = 5, 40

    dim: Dimension = 100
    window: _WindowSize = 5
    min_count: PositiveInt | None = None
    epochs: PositiveInt | None = None
    seed: Seed = 0
    corpus: Path | None = None

    def get_epochs(self, word_count: int) -> int:
        min_epochs, max_epochs = self.epoch_range
        return self.epochs or min(max(round(self.target_word_count / word_count), min_epochs), max_epochs)


class Word2VecConfig(TrainingConfig):
    trainer = "word2vec:train_vectors"
    cbow: bool = False
    negative: Annotated[int, Field(gt=0, le=1000)] = 5
    workers: Annotated[int, Field(gt=0, le=1024)] = 1  # training is nondeterministic if workers > 1


class FastTextConfig(Word2VecConfig):
    buckets: Annotated[int, Field(gt=0, le=100_000_000)] = 200_000


class GloveConfig(TrainingConfig):
    trainer = "glove:train_vectors"
    window: _WindowSize = 10


class NnlmConfig(TrainingConfig):
    trainer = "nnlm:train_vectors"
    target_word_count, epoch_range = 5_000_000, (1, 10)
    window: _WindowSize = 4
    hidden: Dimension = 128


METHODS: dict[str, type[TrainingConfig]] = {
    "word2vec": Word2VecConfig,
    "fasttext": FastTextConfig,
    "glove": GloveConfig,
    "nnlm": NnlmConfig,
}
