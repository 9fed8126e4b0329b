"""Overlapping token windows that cover a text of any length."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evalharness.backends.capabilities import Batches
from evalharness.backends.transformers.token_batches import TokenBatch, group_row_indices, select_columns
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError, NotApplicable
from evalharness.common.parallel import map_in_threads

if TYPE_CHECKING:
    from evalharness.backends.transformers.model_runner import ModelRunner

type WindowOutputs = list[tuple[TokenWindow, Array]]  # one row's windows in order, with their outputs

_MAX_OVERLAP_TOKENS = 128


class TokenWindow(NamedTuple):
    inputs: dict[str, list[int]]  # input_ids, and the other per-token values
    start: int  # the position in `inputs` of the text's first token
    offsets: Array  # the character offsets of the text's tokens
    center: slice  # the text's tokens that have more context in this window than in any other window
    window_index: int
    window_count: int  # the number of windows in the text


def build_windows(
    runner: "ModelRunner", rows: Sequence[Sequence[str]], column_index: int, prefix: str = ""
) -> Iterator[list[tuple[int, TokenWindow]]]:
    """Yield lists of (row index, window) over `column_index`. Each window repeats `prefix` and any other column."""
    if not runner.tokenizer.is_fast:
        raise NotApplicable("its tokenizer returns no character offsets")

    def split_texts(row_indices: Sequence[int]) -> list[tuple[int, TokenWindow]]:
        columns = select_columns(rows, row_indices)
        texts = columns[column_index] = [prefix + text for text in columns[column_index]]
        encodings = runner.tokenizer(*columns, return_offsets_mapping=True, return_attention_mask=False, verbose=False)
        return [
            (row_index, window)
            for index, row_index in enumerate(row_indices)
            for window in _split_text(encodings, index, column_index, texts[index], len(prefix), runner.max_length)
        ]

    return map_in_threads(split_texts, group_row_indices(rows), 1)


def run_windows[T](
    runner: "ModelRunner",
    rows: Sequence[Sequence[str]],
    column_index: int,
    read_output: Callable[[Any, TokenBatch, Any], Any],
    merge_windows: Callable[[int, WindowOutputs], T],
    prefix: str = "",
    **options: Any,
) -> Batches[T]:
    """Yield `merge_windows(row_index, outputs)` for each of `rows`, as soon as all of its windows have run."""
    incomplete_outputs: dict[int, WindowOutputs] = defaultdict(list)

    def collect_outputs(batch: TokenBatch, outputs: Array) -> Batches[T]:
        for (row_index, window), output in zip(batch.keys, outputs, strict=True):
            incomplete_outputs[row_index].append((window, output))
            if len(incomplete_outputs[row_index]) == window.window_count:
                row_outputs = sorted(incomplete_outputs.pop(row_index), key=lambda pair: pair[0].window_index)
                yield [row_index], merge_windows(row_index, row_outputs)

    def batch_windows(windows: list[tuple[int, TokenWindow]]) -> Iterator[TokenBatch]:
        columns = {name: [window.inputs[name] for _, window in windows] for name in windows[0][1].inputs}
        return batcher.build_batches(windows, columns)

    batcher = runner.select_batcher()
    batches = chain.from_iterable(map(batch_windows, build_windows(runner, rows, column_index, prefix)))
    return chain.from_iterable(starmap(collect_outputs, runner.run_batches(batches, read_output, **options)))


def _split_text(
    encodings: Any, index: int, column_index: int, text: str, prefix_length: int, max_length: int
) -> Iterator[TokenWindow]:
    inputs = {name: values[index] for name, values in encodings.items()}
    spans = inputs.pop("offset_mapping")
    positions = [position for position, column in enumerate(encodings.sequence_ids(index)) if column == column_index]
    if prefix_length:
        positions = [position for position in positions if spans[position][1] > prefix_length]
    text_start, token_count = min(positions, default=0), len(positions)
    text_end = text_start + token_count
    spans = [_strip_leading_space(text, *span) for span in spans[text_start:text_end]]
    offsets = (np.array(spans, np.int64).reshape(-1, 2) - prefix_length).clip(min=0)
    if (capacity := max_length - (len(inputs["input_ids"]) - token_count)) < 1:
        raise InputError(f"max_length is {max_length}, which leaves no tokens for the text; increase it")
    overlap = min(_MAX_OVERLAP_TOKENS, capacity // 2)
    starts = range(0, max(token_count - overlap, 1), capacity - overlap)
    for window_index, start in enumerate(starts):
        end = min(start + capacity, token_count)
        window_inputs = {
            name: values[:text_start] + values[text_start + start : text_start + end] + values[text_end:]
            for name, values in inputs.items()
        }
        center_end = end - start if end == token_count else capacity - (overlap + 1) // 2
        center = slice(overlap // 2 if start else 0, center_end)
        yield TokenWindow(window_inputs, text_start, offsets[start:end], center, window_index, len(starts))


def _strip_leading_space(text: str, start: int, end: int) -> tuple[int, int]:
    # GPT-2's and T5's tokens include the space before a word; BERT's do not.
    word = text[start:end].lstrip()
    return (end - len(word), end) if word else (start, end)
