"""Reads the pickles that gensim saves, without executing the code that they reference."""

import pickle
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from evalharness.backends.lexical.subwords import sum_subword_vectors
from evalharness.common.arrays import Array
from evalharness.common.errors import InputError, format_error

_ARRAY_CONSTRUCTORS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),  # pickle protocol 2 encodes bytes with this function
}
# A model's other attributes: classes, a hash function, random state and a word counter.
_STUBBED_GLOBALS = re.compile(
    r"(gensim|numpy\.random)\..*|collections\.(defaultdict|Counter)|(builtins|__builtin__)\.(hash|int|long|set)"
)


class _PickleStub(dict[Any, Any]):
    """Replaces any pickled object, and stores only its attributes."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.update(state)


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) in _ARRAY_CONSTRUCTORS:
            return super().find_class(module, name)
        if _STUBBED_GLOBALS.fullmatch(f"{module}.{name}"):
            return type(name, (_PickleStub,), {})  # a new subclass, because a pickle can set class attributes
        raise InputError(f"the pickle references {module}.{name}, which could run code")


def read_gensim_pickle(file: BinaryIO, path: Path) -> dict[str, Any]:
    """Return the words, vectors and subwords of a saved `KeyedVectors`, `Word2Vec`, `FastText` or `Doc2Vec`."""
    try:
        model = _DataOnlyUnpickler(file, encoding="latin1").load()
        if not isinstance(model, _PickleStub):
            raise InputError("the pickle was not written by gensim")
        return _extract_vectors(model["wv"], f"{path}.wv") if "wv" in model else _extract_vectors(model, str(path))
    except Exception as error:
        raise InputError(f"cannot read {path}: {format_error(error)}") from None


def _extract_vectors(model: _PickleStub, prefix: str) -> dict[str, Any]:
    def load_array(*attribute_names: str) -> Array:
        for name in attribute_names:
            if name in model.get("__numpys", ()):  # a large array is stored in a separate file
                if Path(f"{prefix}.{name}.npz").exists():
                    with np.load(f"{prefix}.{name}.npz") as archive:
                        return archive["val"]
                return np.load(f"{prefix}.{name}.npy", mmap_mode="r")
            if isinstance(model.get(name), np.ndarray):
                return model[name]
        raise InputError("the pickle is not a gensim model with word vectors")

    has_subwords = "min_n" in model
    if has_subwords and not model.get("compatible_hash"):
        raise InputError("the fastText model uses the faulty subword hash of gensim 3.6 and earlier")
    vectors = load_array("vectors_vocab") if has_subwords else load_array("vectors", "syn0")
    words = model.get("index_to_key") or model.get("index2word") or []
    if vectors.ndim != 2 or len(words) != len(vectors):
        raise InputError(f"the model has {len(words):,} words but {len(vectors):,} vectors")
    # gensim stores None for each repeated word of the file that it loaded.
    row_indices = [index for index, word in enumerate(words) if word is not None]
    vectors = vectors if len(row_indices) == len(words) else vectors[row_indices]
    words = [str(words[index]) for index in row_indices]
    if not (has_subwords and model["bucket"]):
        return {"words": words, "vectors": vectors}
    subwords = {name: int(model[name]) for name in ("min_n", "max_n", "bucket")}
    ngrams = load_array("vectors_ngrams")
    if ngrams.shape != (subwords["bucket"], vectors.shape[1]):
        raise InputError(f"the model has {subwords['bucket']:,} buckets but n-gram vectors of shape {ngrams.shape}")
    # A fastText pickle omits the final vectors: the mean of each word's vector and its n-grams' vectors.
    sums, counts = sum_subword_vectors(words, subwords, ngrams)
    sums += vectors
    sums /= counts[:, None] + 1
    return {"words": words, "vectors": sums, "subwords": subwords, "ngrams": ngrams}
