"""A corpus that is tokenized once, and stored on disk for every epoch."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from evalharness.backends.lexical.tokenization import TRAINING_TOKEN_PATTERN, fold_text, is_single_token
from evalharness.common import progress
from evalharness.common.arrays import Array, batch_by_size
from evalharness.common.errors import InputError

_BLOCK_CHARACTERS = 2_000_000


class TokenizedCorpus:
    def __init__(self, texts: Iterable[str], path: Path, min_count: int) -> None:
        self.path, self.min_count, word_counts = path, min_count, Counter[str]()
        with path.open("w", encoding="utf-8", newline="\n") as file, progress.track_step("  counting words", 0):
            for block in batch_by_size(texts, _BLOCK_CHARACTERS):
                # Only the distinct whitespace-separated chunks are tokenized. NUL is the line separator.
                chunks = fold_text(" \0 ".join(text.replace("\0", " ") for text in block)).split()
                tokenized_chunks = {}
                for chunk, frequency in Counter(chunks).items():
                    words = [chunk] if is_single_token(chunk) else TRAINING_TOKEN_PATTERN.findall(chunk)
                    tokenized_chunks[chunk] = " ".join(words)
                    for word in words:
                        word_counts[word] += frequency
                file.write(" ".join(map((tokenized_chunks | {"\0": "\n"}).__getitem__, chunks)) + "\n")
        self.word_count = word_counts.total()
        self.vocabulary = {word: frequency for word, frequency in word_counts.most_common() if frequency >= min_count}
        if len(self.vocabulary) < 2:
            raise InputError(f"the corpus is too small: fewer than two words have a frequency >= min_count={min_count}")

    def read_blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield the vocabulary index and the line index of each word that is in the vocabulary."""
        ids_by_word = {word: index for index, word in enumerate(self.vocabulary)}
        with self.path.open(encoding="utf-8", newline="\n") as file:
            for block in batch_by_size(file, _BLOCK_CHARACTERS):
                lines = [line.split() for line in block]
                word_ids = np.fromiter(map(ids_by_word.get, chain.from_iterable(lines), repeat(-1)), np.int32)
                yield word_ids[word_ids >= 0], np.arange(len(lines)).repeat(list(map(len, lines)))[word_ids >= 0]
