"""Every use of gensim. `client.py` runs this file as a script under Python 3.10 or later, without evalharness.

Requests and responses are JSON lines on stdin and stdout. Arrays are returned as .npy files.
"""

import io
import json
import os
import re
import sys
import threading
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import gensim
import numpy as np
from gensim.models import FastText, KeyedVectors, Word2Vec, fasttext
from gensim.models.callbacks import CallbackAny2Vec
from gensim.models.lsimodel import Projection
from scipy import sparse


def read_test_data(name: str) -> dict[str, Any]:
    """Return the bytes of the file `name` in gensim's test data."""
    return {"content": np.fromfile(Path(gensim.__file__).parent / "test/test_data" / name, np.uint8)}


def download_vectors(name: str) -> dict[str, Any]:
    """Download `name` from gensim-data, and report progress in percent."""
    from gensim import downloader

    class ProgressParser(io.StringIO):
        percent = 0.0

        def write(self, text: str) -> int:
            if (match := re.search(r"([\d.]+)% ", text)) and float(match[1]) > self.percent:
                _send_message({"progress": float(match[1]) - self.percent})
                self.percent = float(match[1])
            return len(text)

    with redirect_stdout(ProgressParser()):
        # Without return_path, gensim imports code that it has just downloaded.
        return {"path": str(Path(downloader.load(name, return_path=True)).absolute())}


def train_word_vectors(
    corpus_path: str, word_counts: dict[str, int], total_words: int, options: dict[str, Any], model_path: str | None
) -> dict[str, Any]:
    """Train fastText if `options` has a bucket count, else word2vec. `model_path` receives a fastText .bin."""
    model = (FastText if "bucket" in options else Word2Vec)(**options)
    model.build_vocab_from_freq(word_counts)
    model.corpus_total_words = total_words
    callback = CallbackAny2Vec()
    callback.on_epoch_end = lambda model: _send_message({"progress": 1})
    model.train(corpus_file=corpus_path, total_words=total_words, epochs=model.epochs, callbacks=[callback])
    if model_path is None:
        return _export_vectors(model.wv)
    with Path(model_path).open("wb") as file:
        fasttext.save_facebook_model(model, file)
    return {}


def read_fasttext_model(path: str, encoding: str = "utf-8") -> dict[str, Any]:
    return _export_vectors(fasttext.load_facebook_vectors(path, encoding))


def hash_subwords(words: list[str], min_n: int, max_n: int, bucket: int) -> dict[str, Any]:
    """Return each word's n-gram buckets, as the `indices` and `offsets` of a CSR matrix."""
    hashes = [fasttext.ft_ngram_hashes(word, min_n, max_n, bucket) for word in words]
    return {"indices": np.fromiter(chain.from_iterable(hashes), np.int64), "offsets": np.cumsum([0, *map(len, hashes)])}


def fit_lsa(block_paths: list[str], term_count: int, dim: int, seed: int) -> dict[str, Any]:
    """Run a streamed SVD over (texts, terms) blocks, and report progress in texts."""
    projection = Projection(term_count, dim)  # LsiModel does not forward its seed for a sparse matrix
    for block in map(sparse.load_npz, block_paths):
        if block.nnz:
            columns = sparse.csc_matrix(block.T)
            projection.merge(Projection(term_count, dim, columns, power_iters=4, dtype=np.float32, random_seed=seed))
            _send_message({"progress": block.shape[0]})
    return {"topics": np.ascontiguousarray(projection.u[:, :dim].T, np.float32)}


def build_keyed_vectors(words: list[str], vectors: Any, subwords: dict[str, int] | None, ngrams: Any) -> Any:
    """Wrap `vectors` and `ngrams` without copying. Call in process: the result is not JSON-serializable."""
    if subwords:
        keyed_vectors = fasttext.FastTextKeyedVectors(vectors.shape[1], **subwords)
        keyed_vectors.vectors_ngrams = ngrams
    else:
        keyed_vectors = KeyedVectors(vectors.shape[1])
    keyed_vectors.index_to_key, keyed_vectors.vectors = list(words), vectors
    keyed_vectors.key_to_index = {word: index for index, word in enumerate(words)}
    return keyed_vectors


def _export_vectors(keyed_vectors: Any) -> dict[str, Any]:
    fields = {"words": list(map(str, keyed_vectors.index_to_key)), "vectors": keyed_vectors.vectors}
    if not getattr(keyed_vectors, "bucket", 0):
        return fields
    subwords = {name: int(getattr(keyed_vectors, name)) for name in ("min_n", "max_n", "bucket")}
    return fields | {"subwords": subwords, "ngrams": keyed_vectors.vectors_ngrams}


def _send_message(message: dict[str, Any]) -> None:
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def _handle_request(request: dict[str, Any]) -> dict[str, Any]:
    try:
        result = globals()[request["function"]](**request["arguments"])
        for name in [name for name, value in result.items() if isinstance(value, np.ndarray)]:
            np.save(Path(request["directory"], name), result.pop(name))
    except Exception as error:
        details = {name: getattr(error, name, None) for name in ("errno", "filename")}
        return {"error": f"{type(error).__name__}: {error}"} | details
    return {"result": result}


def _serve_requests() -> None:
    requests: SimpleQueue[str] = SimpleQueue()

    def read_requests() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # the parent has exited, so a training run in progress must stop too

    sys.stdout = sys.stderr
    threading.Thread(target=read_requests, daemon=True).start()
    _send_message({"version": gensim.__version__})
    while True:
        _send_message(_handle_request(json.loads(requests.get())))


if __name__ == "__main__":
    _serve_requests()
