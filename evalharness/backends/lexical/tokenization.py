"""Word tokenization, for scripts with and without spaces between words."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import regex

from evalharness.common.arrays import Array

type Span = tuple[int, int]

_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]&&[\p{L}\p{M}]]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--{_UNSPACED}]"  # without \p{M}, Hindi words would be split
_CHARACTER = rf"{_UNSPACED}\p{{M}}*"
_CLITICS = rf"(?i:{_LETTER}+(?=n['’]t\b)|n['’]t\b|['’](?:s|re|ve|ll|d|m)\b)"
_EMOJI = r"\p{Regional_Indicator}{2}|\p{Extended_Pictographic}"
_EMOTICON = r"[:;<](?<!\S.)(?:(?<=<)3|(?<!<)['-]?[()DdPp/])(?!\S)"  # a literal prefix speeds up the search
_MAX_UNSPACED_WORD_LENGTH = 16  # characters
_compile_pattern = partial(regex.compile, flags=regex.V1)

# From coarse to fine: split at whitespace; keep "well-known" and "3.5"; split into "do", "n't" and letter sequences.
_SPLIT_PATTERNS = [
    _compile_pattern(r"[^\s\x1c-\x1f]+"),  # the same whitespace as str.split
    _compile_pattern(rf"{_LETTER}+(?:[-_'’.,]{_LETTER}+)*|(?:{_CHARACTER})+|\S"),
    _compile_pattern(rf"{_CLITICS}|{_LETTER}+|(?:{_CHARACTER})+|\S"),
]
_UNSPACED_CHARACTER = _compile_pattern(_CHARACTER)
_UNSPACED_PAIR = _compile_pattern(rf"(?=({_CHARACTER}+{_CHARACTER})){_CHARACTER}")
_SYMBOL = rf"(?:{_EMOJI})[\ufe0f\u200d]*|{_EMOTICON}"  # with the selectors and joiners that _LETTER would match
COUNTED_WORD = _compile_pattern(rf"{_SYMBOL}|{_LETTER}+|{_CHARACTER}")
_ASCII_EMOTICON = re.compile(_EMOTICON)
_ASCII_TRANSLATION = {code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}
SPACED_WORD = _SPLIT_PATTERNS[0]
# The finest split, so that every trained word can be looked up.
TRAINING_TOKEN_PATTERN = _compile_pattern(rf"{_SYMBOL}|{_CLITICS}|{_LETTER}+|{_CHARACTER}")
# Approximates the Moses tokenizer: "U.S.", "well-known", "3.5", "don", "'t".
MOSES_WORD = _compile_pattern(
    rf"(?:\p{{L}}\.){{2,}}|(?:Mrs?|Ms|Dr|St|Jr)\.|['’](?i:[stdm]|re|ve|ll)\b|{_LETTER}+(?:(?:-|(?<=\d)[.,](?=\d)){_LETTER}+)*"
    rf"|{_CHARACTER}|--+|\.\.+|\S"
)


def fold_text(text: str) -> str:
    """Normalize the case and the Unicode form of `text`."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).replace("\ufe0f", "").replace("İ", "i").replace("’", "'").casefold()


def extract_counted_words(text: str) -> list[str]:
    """Return the matches of `COUNTED_WORD` in the folded `text`, with a fast path for ASCII."""
    if text.isascii() and not ((":" in text or ";" in text or "<" in text) and _ASCII_EMOTICON.search(text)):
        return text.translate(_ASCII_TRANSLATION).split()
    return COUNTED_WORD.findall(fold_text(text))


def is_counted_word(term: str) -> bool:
    """Return whether `term` is one word, and neither an n-gram nor a pair of unspaced characters."""
    return " " not in term and (term.isascii() or bool(COUNTED_WORD.fullmatch(term)))


def is_single_token(chunk: str) -> bool:
    """Return whether `chunk` needs no pattern matching. Thai, at U+0E00, is the first script without spaces."""
    return chunk.isalnum() and (chunk.isascii() or max(chunk) < "\u0e00")


def is_word(token: str) -> bool:
    """Return whether `token` is not a single punctuation mark or symbol."""
    return len(token) > 1 or token.isalnum()


def extract_unspaced_pairs(text: str) -> list[str]:
    """Return the character bigrams of unspaced scripts in `text`, which approximate words without a vocabulary."""
    return [] if text.isascii() else _UNSPACED_PAIR.findall(fold_text(text))


def build_offsets(spans: Iterable[Span]) -> Array:
    return np.array(list(spans), np.int64).reshape(-1, 2)


def find_word_spans(text: str, is_known: Callable[[str], bool], level: int = 0, offset: int = 0) -> Iterator[Span]:
    """Split `text` only until `is_known` accepts a token, so that the result matches the vocabulary's tokenization."""
    for match in _SPLIT_PATTERNS[level].finditer(text):
        token, start = match[0], offset + match.start()
        if is_known(token):
            yield start, start + len(token)
        elif level + 1 < len(_SPLIT_PATTERNS):
            yield from find_word_spans(token, is_known, level + 1, start)
        elif _UNSPACED_CHARACTER.match(token):
            yield from _find_longest_matches(token, is_known, start)
        elif is_word(token):
            yield start, start + len(token)


def _find_longest_matches(text: str, is_known: Callable[[str], bool], offset: int) -> Iterator[Span]:
    """Segment `text` by greedy longest match. Consecutive unmatched characters form one unknown word."""
    boundaries = [match.start() for match in _UNSPACED_CHARACTER.finditer(text)] + [len(text)]
    unknown_start = 0
    for index, start in enumerate(boundaries):
        if start < unknown_start:  # inside the previous match
            continue
        ends = reversed(boundaries[index + 1 : index + 1 + _MAX_UNSPACED_WORD_LENGTH])
        end = next((end for end in ends if is_known(text[start:end])), None)
        if unknown_start < start and (end or start == len(text)):
            yield offset + unknown_start, offset + start
        if end:
            yield offset + start, offset + end
            unknown_start = end
