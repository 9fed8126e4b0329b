"""Each training method on the Brown corpus: its time, its scores against random vectors, and its peak memory."""

import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import get_brown_path, run_harness, run_process

# Brown has one sentence per line, which is too short a document for a topic model.
_TOPIC_METHODS = [f"{method},lines=20" for method in ("lsa", "plsa", "nmf", "lda")]
_METHODS = ["word2vec", "word2vec,cbow=true", "fasttext", "glove", "nnlm", *_TOPIC_METHODS]
# Runs in a subprocess, because a child's peak RSS starts at its parent's RSS.
_RANDOM_BASELINE_SCRIPT = """
import json, sys
import numpy as np
import evalharness
path, directory = sys.argv[1:]
model = evalharness.load(path)
is_topic_model = path.endswith("npz")
words = json.loads(np.load(path)["index"].tobytes())["terms"] if is_topic_model else model.vocabulary(sys.maxsize)[0]
vectors = np.random.default_rng(0).standard_normal((len(words), model.encode(["a"]).shape[1])).round(4).tolist()
with open(f"{directory}/random.txt", "w", encoding="utf-8") as file:
    file.writelines(f"{word} {' '.join(map(str, vector))}\\n" for word, vector in zip(words, vectors))
tasks = ["lexical/wordsim353", "lexical/analogies"]
results = evalharness.run({"trained": model, "random": file.name}, tasks, out=f"{directory}/results", quiet=True)
for task in evalharness.compare(results, "trained", "random")[0].tasks:
    print(f"{100 * task.first:.1f} against {100 * task.second:.1f}{'' if task.significant else ' ='}")
"""


def _measure_scores(method: str, model_path: Path) -> list[str]:
    seconds = run_harness("train", method, get_brown_path(), "--out", model_path).seconds
    coherence = json.loads(Path(f"{model_path}.json").read_bytes()).get("coherence")
    scores = run_process(sys.executable, "-c", _RANDOM_BASELINE_SCRIPT, model_path, model_path.parent).stdout
    return [f"{seconds:.0f} s", *scores.splitlines(), "" if coherence is None else f"{coherence:.3f}"]


def _measure_memory(method: str, model_path: Path, copy_count: int) -> str:
    """Return the peak memory of one epoch on `copy_count` copies of the corpus."""
    with model_path.with_name("corpus.txt").open("wb") as file:
        file.writelines(gzip.decompress(get_brown_path().read_bytes()) for _ in range(copy_count))
    # Scaling min_count keeps the vocabulary and the co-occurring pairs constant.
    reference = f"{method.replace(',lines=20', '')},epochs=1,min_count={5 * copy_count}"
    return f"{run_harness('train', reference, file.name, '--out', model_path).peak_megabytes:,.0f} MB"


def benchmark_methods() -> Iterator[list[str]]:
    for method in _METHODS:
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model.npz" if method in _TOPIC_METHODS else "model.bin")
            score_cells = _measure_scores(method, model_path)
            memory_cells = [_measure_memory(method, model_path, copy_count) for copy_count in (1, 10)]
        yield [f"`{method}`", *score_cells, *memory_cells]
