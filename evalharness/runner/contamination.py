"""Finds the examples that share a 13-gram with a training corpus, which is streamed once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from evalharness.backends.lexical.corpus import Corpus
from evalharness.backends.lexical.tokenization import extract_counted_words
from evalharness.common import progress
from evalharness.common.arrays import Array, batch_by_size
from evalharness.common.errors import InputError
from evalharness.common.files import require_path
from evalharness.tasks.examples import Examples

NGRAM_LENGTH = 13
_CHARACTERS_PER_BLOCK = 1_000_000
_FILTER_BITS = 22
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_contaminated_rows(splits: Sequence[Examples], corpus: Path) -> list[Array]:
    """Return a mask of the contaminated rows of each of `splits`. Case, punctuation and line breaks are ignored.

    A row is contaminated if a text or choice shares `NGRAM_LENGTH` words with the corpus, or if the corpus contains
    all its texts in full. One short text, such as a hypothesis or a choice, could match by chance.
    """
    rng = np.random.default_rng(0)
    word_codes: dict[str, int] = defaultdict(lambda: int(rng.integers(1, 2**63)))
    texts = sorted({text for examples in splits for text in examples.all_texts})
    codes_by_text = {
        text: np.fromiter(map(word_codes.__getitem__, extract_counted_words(text)), np.uint64) for text in texts
    }
    hashes = {text: _hash_longest_ngrams(text_codes) for text, text_codes in codes_by_text.items() if text_codes.size}
    ngram_lengths = {min(len(codes_by_text[text]), NGRAM_LENGTH) for text in hashes}
    query_hashes = np.unique(np.concatenate([np.zeros(1, np.uint64), *hashes.values()]))
    is_found = _search_corpus(corpus, word_codes, query_hashes, ngram_lengths)
    found_texts = {text for text, ngrams in hashes.items() if is_found[np.searchsorted(query_hashes, ngrams)].any()}
    found_long_texts = {text for text in found_texts if len(codes_by_text[text]) >= NGRAM_LENGTH}

    def is_contaminated(row_texts: Sequence[str], choices: Sequence[str]) -> bool:
        nonempty_texts = [text for text in row_texts if text in hashes]
        has_all_texts = bool(nonempty_texts) and found_texts.issuperset(nonempty_texts)
        return has_all_texts or not found_long_texts.isdisjoint([*row_texts, *choices])

    def compute_mask(examples: Examples) -> Array:
        choices = repeat(()) if examples.choices is None else examples.choices
        return np.fromiter(map(is_contaminated, zip(*examples.texts, strict=True), choices), bool)

    return [compute_mask(examples) for examples in splits]


def _search_corpus(corpus: Path, word_codes: dict[str, int], query_hashes: Array, ngram_lengths: set[int]) -> Array:
    """Return which of the sorted `query_hashes` match an n-gram of `corpus`."""
    is_candidate = np.zeros(1 << _FILTER_BITS, bool)  # a bitmap avoids most binary searches
    is_candidate[query_hashes % len(is_candidate)] = True
    is_found, overlap, word_count = np.zeros(len(query_hashes), bool), np.zeros(0, np.uint64), 0
    with progress.track_step("Searching the corpus", 0):
        for block in batch_by_size(Corpus(require_path(corpus)), _CHARACTERS_PER_BLOCK):
            chunks = " ".join(block).split()
            chunk_codes = {
                chunk: list(map(word_codes.get, extract_counted_words(chunk), repeat(0))) for chunk in set(chunks)
            }
            stream = np.append(
                overlap, np.fromiter(chain.from_iterable(map(chunk_codes.__getitem__, chunks)), np.uint64)
            )
            overlap, word_count = stream[1 - NGRAM_LENGTH :], word_count + len(stream)
            for length, ngrams in enumerate(_hash_ngrams(stream), 1):
                if length in ngram_lengths:
                    candidates = ngrams[is_candidate[ngrams & np.uint64(len(is_candidate) - 1)]]
                    indices = np.searchsorted(query_hashes, candidates) % len(query_hashes)
                    is_found[indices[query_hashes[indices] == candidates]] = True
    if not word_count:
        raise InputError(f"{corpus} contains no words")
    return is_found


def _hash_ngrams(word_codes: Array) -> Iterator[Array]:
    """Yield the 64-bit hashes of all n-grams, for each n up to `NGRAM_LENGTH` or the number of words."""
    hashes = np.ones(len(word_codes) + 1, np.uint64)
    for index in range(min(NGRAM_LENGTH, len(word_codes))):
        hashes = (hashes[:-1] ^ (hashes[:-1] >> np.uint64(29))) * _MULTIPLIER + word_codes[index:]
        yield hashes


def _hash_longest_ngrams(word_codes: Array) -> Array:
    *_, hashes = _hash_ngrams(word_codes)
    return hashes
