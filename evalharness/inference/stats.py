"""The cost of inference, and the inputs that it truncated or could not handle."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InferenceStats:
    """Counts that are summed with `+`. All except the costs and `train_truncated_count` describe scored inputs.

    Attributes:
        computed_count: The distinct requests that the model computed.
        cached_count: The distinct requests that were read from the cache.
        seconds: The time spent computing.
        text_count: The distinct texts that were embedded, or the prompts or rows that were answered.
        truncated_count: The inputs that were truncated.
        train_truncated_count: The training inputs that were truncated.
        zero_vector_count: The texts whose vector is zero.
        word_count: The words or tokens in the texts.
        unknown_word_count: The words that are out of vocabulary.
        dropped_shot_count: The shots that were dropped to satisfy the length limit.
        shortened_prompt_count: The prompts from which at least one shot was dropped.
        unparsed_count: The replies from which no answer could be parsed.
    """

    computed_count: int = 0
    cached_count: int = 0
    seconds: float = 0.0
    text_count: int = 0
    truncated_count: int = 0
    train_truncated_count: int = 0
    zero_vector_count: int = 0
    word_count: int = 0
    unknown_word_count: int = 0
    dropped_shot_count: int = 0
    shortened_prompt_count: int = 0
    unparsed_count: int = 0

    def __add__(self, other: "InferenceStats") -> "InferenceStats":
        return InferenceStats(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def as_training(self) -> "InferenceStats":
        """Attribute the inputs to training.

        Returns:
            The costs, with every truncation counted in `train_truncated_count`.
        """
        truncated_count = self.truncated_count + self.train_truncated_count
        return InferenceStats(
            self.computed_count, self.cached_count, self.seconds, train_truncated_count=truncated_count
        )
