"""A warm, cold or corrupt cache yields the same score."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalharness
from evalharness.common import digests
from tests import tiny_hub
from tests.backends.openai.mock_server import MockOpenAIServer
from tests.helpers import encode_hashed_words, read_prediction_table, run_quietly, score_task, write_task, write_vectors
from tests.mock_http_server import serve_http

CORRUPTION_TYPES = ["flip", "zero", "overwrite", "truncate", "json", "digit", "swap"]


def corrupt_content(content, corruption_type, rng, other_contents):
    start = rng.randrange(rng.choice([min(len(content), 120), len(content)]))  # oversample file headers
    length = min(rng.choice([1, 4, 64, 65_536]), len(content) - start)
    if corruption_type == "truncate":
        return content[:start]
    if corruption_type == "json":
        return json.dumps(
            rng.choice([{}, [], None, 0, "0" * 32, {"dim": 1, "words": ["a"], "subwords": None}])
        ).encode()
    if corruption_type == "digit":  # keeps JSON and hexadecimal text valid
        return content.translate(bytes.maketrans(b"0123456789", b"1234567891"))
    if corruption_type == "swap":
        return rng.choice(other_contents)
    replacement = {
        "flip": bytes([content[start] ^ 1 << rng.randrange(8)]),
        "zero": bytes(length),
        "overwrite": rng.randbytes(length),
    }[corruption_type]
    return content[:start] + replacement + content[start + len(replacement) :]


def replace_file(path, content):
    path.unlink(missing_ok=True)  # this process may have the old file mapped
    path.write_bytes(content)


class CachedModel:
    def __init__(self, dim):
        self.fingerprint = f"dim{dim}"
        self.dim = dim

    def encode(self, texts):
        return encode_hashed_words(texts, self.dim)


class DeterministicEmbeddingServer(MockOpenAIServer):
    def build_response(self, path, body):
        vectors = encode_hashed_words(body["input"], 8).tolist()
        return 200, {}, {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}


@pytest.fixture
def evaluate_models(monkeypatch):
    """Return a function that uses every kind of cached file, and returns the outputs."""
    monkeypatch.setattr(digests, "_MAX_UNMEMOIZED_BYTES", 3000)  # so that small files get digest memos
    rng = random.Random(0)
    Path("corpus.txt").write_text("".join(f"{tiny_hub.generate_sentence(rng)}\n" for _ in range(100)))
    rows = tiny_hub.generate_rows(["first", "second"], None, 12, 0)
    fields = {"kind": "graded", "texts": ["first", "second"], "labels": [], "metrics": "pearson"}
    task = write_task({"validation": rows}, protocols="similarity", **fields)
    word_lists = {name: tiny_hub.NOUNS[index::4] for index, name in enumerate(["targ1", "targ2", "attr1", "attr2"])}
    service = DeterministicEmbeddingServer()

    def handle_request(request):
        return service(request) if request.command == "POST" else (200, {}, json.dumps(word_lists).encode())

    with serve_http(handle_request) as address:
        Path("bias.yaml").write_text(f"tasks: {{a: {{kind: association, word_lists: {{file: '{address}/a.json'}}}}}}")
        trained_model = f"word2vec,dim=8,epochs=1,corpus={Path('corpus.txt').absolute()}"
        models = {"file": write_vectors(), "trained": trained_model, "hosted": f"openai:embed,base_url={address}/v1"}
        models |= {"dim4": CachedModel(4), "dim6": CachedModel(6)}

        def compute_outputs():
            shutil.rmtree("results", ignore_errors=True)
            results = [*run_quietly(models, task), *run_quietly(models["file"], "bias.yaml")]
            assert [result.status for result in results] == ["scored"] * 6, [result.reason for result in results]
            return [
                (result.metrics, result.provenance.revision, read_prediction_table(result).prediction.tolist())
                for result in results
            ]

        yield compute_outputs


@pytest.mark.slow
def test_warm_cold_and_corrupt_caches_yield_the_same_score(evaluate_models):
    cold_outputs = evaluate_models()
    assert evaluate_models() == cold_outputs
    contents = {path: path.read_bytes() for path in sorted(Path("cache").rglob("*")) if path.is_file()}
    contents = {path: content for path, content in contents.items() if content}
    assert {path.parts[2] for path in contents} == {"datasets", "digests", "downloads", "trained", "vectors", "words"}
    assert {path.suffix for path in contents} >= {".arrow", ".bin", ".f32", ".json", ".sqlite"}

    @settings(max_examples=15)
    @given(st.integers(0, 2**32))
    def check_corrupt_cache(seed):
        rng = random.Random(seed)
        for path, content in contents.items():
            # Only some files are corrupt, as one detected fault could mask another.
            siblings = [sibling for sibling_path, sibling in contents.items() if sibling_path.suffix == path.suffix]
            is_corrupt = rng.random() < 0.5
            replace_file(
                path, corrupt_content(content, rng.choice(CORRUPTION_TYPES), rng, siblings) if is_corrupt else content
            )
        assert evaluate_models() == cold_outputs

    check_corrupt_cache()


@pytest.mark.parametrize("name", ["vectors.f32", "index.json"])
def test_corrupt_word_vectors_are_converted_again(dataset_directory, name):
    model = write_vectors()
    options = {"data_dir": dataset_directory, "protocol": "similarity"}
    expected_score = score_task(model, "glue/stsb", **options).score
    [path] = Path("cache").rglob(f"words/*/{name}")
    replace_file(path, b"{}" if name == "index.json" else bytes(path.stat().st_size))
    assert score_task(model, "glue/stsb", out="rerun", **options).score == expected_score != 0


def test_unchanged_large_file_is_not_rehashed(monkeypatch):
    monkeypatch.setattr(digests, "_MAX_UNMEMOIZED_BYTES", 1000)
    model, hashed_names, hash_file = write_vectors(), [], digests.hash_file
    expected_vectors = evalharness.load(model).encode(tiny_hub.WORDS)
    monkeypatch.setattr(digests, "hash_file", lambda path: hashed_names.append(path.name) or hash_file(path))
    evalharness.load(model)
    assert hashed_names == ["index.json"]

    [path] = Path("cache").rglob("vectors.f32")
    stat = path.stat()
    with path.open("r+b") as file:  # in place, with the size and mtime unchanged
        file.write(bytes(1000))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    np.testing.assert_array_equal(evalharness.load(model).encode(tiny_hub.WORDS), expected_vectors)


def test_corrupt_partial_download_is_not_resumed(run_cli):
    content = json.dumps({"targ1": ["film"], "targ2": ["river"], "attr1": ["garden"], "attr2": ["letter"]})
    server_state = {"max_bytes": 5, "failures": [503]}

    def handle_request(request):
        if server_state["failures"]:
            return server_state["failures"].pop(), {"Retry-After": "0.01"}, b""
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"ETag": '"1"', "Content-Length": len(content) - start}
        return 206 if start else 200, headers, content[start:][: server_state["max_bytes"]].encode()

    with serve_http(handle_request) as address:
        Path("bias.yaml").write_text(f"tasks: {{a: {{kind: association, word_lists: {{file: '{address}/a.json'}}}}}}")
        assert "cannot download" in run_cli("run", "-m", write_vectors(), "-t", "bias.yaml").error
        [partial_path] = Path("cache").rglob("part")
        assert partial_path.read_text() == content[:15]
        partial_path.write_text(content[:15].replace('"fil', '"gri'))
        server_state["max_bytes"] = len(content)
        score_task(write_vectors(), "bias.yaml")
    assert partial_path.with_name("a.json").read_text() == content
