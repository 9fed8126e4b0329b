"""fastText's character n-grams."""

import numpy as np

from evalharness.common.arrays import Array
from evalharness.common.gensim_process.client import call_gensim


def sum_subword_vectors(words: list[str], subwords: dict[str, int], ngrams: Array) -> tuple[Array, Array]:
    """Return the sum of each word's rows of `ngrams`, and the row counts. `subwords` sets min_n, max_n and bucket."""
    from scipy import sparse

    hashes = call_gensim("hash_subwords", words=words, **subwords)
    entries = np.ones(len(hashes["indices"]), np.float32), hashes["indices"], hashes["offsets"]
    return sparse.csr_array(entries, shape=(len(words), len(ngrams))) @ ngrams, np.diff(hashes["offsets"])
