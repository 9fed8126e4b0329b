"""Array types, and functions on sequences and on dense or sparse vectors."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

type Array = NDArray[Any]
type Vectors = Any  # one row per text: a float32 ndarray, or a SciPy CSR array for counts


def find_distinct[T: Hashable](values: Sequence[T]) -> tuple[list[T], Array]:
    """Return the distinct `values` in order of first occurrence, and each value's index in that list."""
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(indices), np.fromiter(map(indices.__getitem__, values), np.int64, len(values))


def sort_by_hash(texts: Iterable[str]) -> list[str]:
    """Return `texts` in a pseudo-random order that does not depend on the input order."""
    return sorted(texts, key=lambda text: xxhash.xxh3_64_digest(text.encode(errors="surrogatepass")))


def batch_by_size[T](
    items: Iterable[T],
    max_size: int,
    max_count: int | None = None,
    get_size: Callable[[T], int] | None = None,
    allow_overflow: bool = True,
) -> Iterator[list[T]]:
    """Yield `items` in order, in batches of at most `max_count` whose `get_size` values sum to about `max_size`.

    By default, an item is a text, and its size is its length plus one separator. With `allow_overflow`, a batch ends
    with the item that reaches `max_size`. Otherwise, only a batch of one item can exceed `max_size`.
    """
    batch: list[T] = []
    total_size = 0
    for item in items:
        item_size = get_size(item) if get_size else len(item) + 1  # type: ignore[arg-type]
        is_full = total_size >= max_size if allow_overflow else total_size + item_size > max_size
        if batch and (is_full or (max_count and len(batch) == max_count)):
            yield batch
            batch, total_size = [], 0
        batch.append(item)
        total_size += item_size
    if batch:
        yield batch


def is_dense(vectors: Vectors) -> bool:
    return isinstance(vectors, np.ndarray)


def to_dense(vectors: Vectors) -> Array:
    return vectors if is_dense(vectors) else vectors.toarray()


def stack_rows(blocks: Sequence[Vectors]) -> Vectors:
    from scipy import sparse

    if len(blocks) == 1:
        return blocks[0]
    return np.vstack(blocks) if is_dense(blocks[0]) else sparse.vstack(blocks, format="csr")


def compute_squared_norms(vectors: Vectors) -> Array:
    if is_dense(vectors):
        return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    return (vectors * vectors).sum(axis=1, dtype=np.float64)


def normalize_rows(vectors: Vectors) -> Vectors:
    """Scale each row of `vectors` to unit L2 norm. A zero row is unchanged."""
    scales = (1 / np.sqrt(compute_squared_norms(vectors)).clip(min=1e-30)).astype(np.float32)[:, None]
    return vectors * scales if is_dense(vectors) else (vectors * scales).tocsr()


def is_finite(vectors: Vectors) -> bool:
    return bool(np.isfinite(vectors if is_dense(vectors) else vectors.data).all())


def to_object_array(values: Sequence[Any]) -> Array:
    """Return `values` as a 1-D array, even if they are lists of equal length."""
    return np.fromiter(values, object, len(values))


def count_common_prefix[T: Hashable](first: Sequence[T], second: Sequence[T]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first), len(second)))


def compute_log_softmax(logits: Array) -> Array:
    from scipy.special import log_softmax

    return log_softmax(logits, axis=-1)
