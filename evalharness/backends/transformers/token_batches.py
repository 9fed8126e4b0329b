"""Tokenizes texts into batches of NumPy arrays, in a thread that runs ahead of the model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np

from evalharness.backends.transformers.batching import BatchLimits, Layout, plan_batches
from evalharness.common.arrays import Array
from evalharness.common.parallel import map_in_threads

type TokenColumns = Mapping[str, Sequence[Sequence[int]]]  # each input's input_ids, and its other per-token values

_TOKENIZER_BATCH_SIZE = 4096  # bounds the memory of the token lists


class TokenBatch(NamedTuple):
    keys: list[Any]  # one identifier per input, such as its row index
    columns: dict[str, Array]  # padded on the right, whatever the layout
    lengths: Array
    layout: Layout
    truncated: Sequence[bool] = ()

    @property
    def width(self) -> int:
        return self.columns["input_ids"].shape[1]

    @property
    def token_mask(self) -> Array:
        # GPT-2 has no tokens for an empty text, and cannot run on an empty tensor, so that input is one placeholder.
        return np.arange(self.width) < self.lengths.clip(min=1)[:, None]


class TokenBatcher(NamedTuple):
    limits: BatchLimits
    layout: Layout
    max_layout_length: float = np.inf  # a longer input uses `Layout.EXACT`
    pad_token_id: int = 0

    def build_batches(self, keys: Sequence[Any], columns: TokenColumns) -> Iterator[TokenBatch]:
        lengths = np.fromiter(map(len, columns["input_ids"]), np.int64, len(keys))
        starts, is_exact = lengths.cumsum() - lengths, (lengths == 0) | (lengths > self.max_layout_length)
        # The last element of each flat column is the value for padding.
        flat_columns = {
            name: np.fromiter(chain(chain.from_iterable(rows), [self.pad_token_id * (name == "input_ids")]), np.int64)
            for name, rows in columns.items()
        }
        for layout, indices in ((Layout.EXACT, np.flatnonzero(is_exact)), (self.layout, np.flatnonzero(~is_exact))):
            for batch in map(indices.__getitem__, plan_batches(lengths[indices], self.limits, layout)):
                positions = np.arange(max(lengths[batch[0]], 1))
                flat_indices = np.where(positions < lengths[batch, None], starts[batch, None] + positions, -1)
                batch_columns = {name: values[flat_indices] for name, values in flat_columns.items()}
                yield TokenBatch([keys[index] for index in batch.tolist()], batch_columns, lengths[batch], layout)

    def tokenize_batches(self, tokenizer: Any, rows: Sequence[Sequence[str]], max_length: int) -> Iterator[TokenBatch]:
        """Yield `rows`, each one text or a pair, truncated to `max_length` tokens and keyed by row index."""

        def tokenize_group(row_indices: Sequence[int]) -> list[TokenBatch]:
            columns = tokenize_rows(tokenizer, rows, row_indices, max_length)
            pairs = zip(row_indices, columns["input_ids"], strict=True)
            truncated_indices = set()
            if full_indices := [index for index, token_ids in pairs if len(token_ids) == max_length]:
                # With a limit of `max_length + 1`, only a truncated row has more than `max_length` tokens.
                extended_ids = tokenize_rows(tokenizer, rows, full_indices, max_length + 1)["input_ids"]
                pairs = zip(full_indices, extended_ids, strict=True)
                truncated_indices = {index for index, token_ids in pairs if len(token_ids) > max_length}
            return [
                batch._replace(truncated=[index in truncated_indices for index in batch.keys])
                for batch in self.build_batches(row_indices, columns)
            ]

        return chain.from_iterable(map_in_threads(tokenize_group, group_row_indices(rows), 1))


def tokenize_rows(
    tokenizer: Any, rows: Sequence[Sequence[str]], row_indices: Iterable[int], max_length: int
) -> TokenColumns:
    texts = select_columns(rows, row_indices)
    return tokenizer(*texts, truncation=True, max_length=max_length, return_attention_mask=False).data


def group_row_indices(
    rows: Sequence[Sequence[str]], group_size: int = _TOKENIZER_BATCH_SIZE
) -> Iterator[tuple[int, ...]]:
    """Yield the indices of `rows` to tokenize together, longest first. Similar lengths fill the batches."""
    return batched(sorted(range(len(rows)), key=lambda index: -sum(map(len, rows[index]))), group_size)


def select_columns(rows: Sequence[Sequence[str]], row_indices: Iterable[int]) -> list[list[str]]:
    return [list(column) for column in zip(*(rows[index] for index in row_indices), strict=True)]
