import numpy as np
import pytest

import evalharness
from tests.helpers import encode_hashed_words, score_task


@pytest.mark.slow
def test_embeddings_keep_their_order_and_respect_api_limits(server):
    texts = [f"text {index}" for index in range(2500)] + ["", "猫" * 60_000, "狗" * 60_000]
    vectors = evalharness.load(server.build_reference("embeddings"), batch_size=5000).encode(texts)
    np.testing.assert_allclose(vectors, encode_hashed_words(texts), atol=1e-4)
    batches = [body["input"] for _, body in server.requests]
    assert max(map(len, batches)) == 2048 and max(len("".join(batch).encode()) for batch in batches) <= 300_000
    evalharness.check_adapter(server.build_reference("embeddings"))


def test_server_limits_split_batches_and_truncate_texts(server):
    server.max_inputs, server.max_characters = 3, 120
    result = evalharness.load(server.build_reference("embeddings")).engine.embed_texts([*"abcdefgh", "word " * 100])
    np.testing.assert_allclose(result.vectors[:8], encode_hashed_words([*"abcdefgh"]), atol=1e-4)
    assert result.stats.truncated_count == 1
    with pytest.raises(evalharness.InputError, match="ignores 'dimensions'"):
        evalharness.load(server.build_reference("embeddings", ",dimensions=4"))


@pytest.mark.slow
def test_embeddings_are_cached_until_the_served_weights_change(server, dataset_directory):
    model, encoded_counts = server.build_reference("embeddings"), []
    for output_directory, server.vector_offset in (("a", 0), ("b", 0), ("c", 0.5)):
        result = score_task(model, "glue/rte", data_dir=dataset_directory, out=output_directory)
        encoded_counts.append(result.cost.texts_encoded)
    assert encoded_counts[0] == encoded_counts[2] > encoded_counts[1] == 0


@pytest.mark.parametrize(
    ("status", "message"),
    [(429, "Too many requests"), (429, "You have exceeded the rate limit on tokens"), (500, "It took too long")],
)
def test_rate_limit_or_server_error_never_truncates_a_text(server, sleep_delays, status, message):
    adapter, text = evalharness.load(server.build_reference("embeddings")), "a text that could be truncated"
    server.queued_responses = [(status, {}, message)]
    assert adapter.engine.embed_texts([text]).stats.truncated_count == 0
    assert [body["input"] for _, body in server.requests[1:]] == [[text]] * 2 and len(sleep_delays) == 1


@pytest.mark.parametrize("omits_all_indices", [False, True])
def test_embeddings_without_an_index_keep_their_order(server, omits_all_indices):
    adapter, vectors = evalharness.load(server.build_reference("embeddings")), encode_hashed_words([*"abc"]).tolist()
    items = [{"embedding": vector} for vector in vectors]
    if not omits_all_indices:
        items = [items[2] | {"index": 2}, items[0], items[1] | {"index": 1}]
    server.queued_responses = [(200, {}, {"data": items}), (200, {}, {"data": items[:2]})]
    np.testing.assert_allclose(adapter.encode([*"abc"]), vectors, atol=1e-6)
    with pytest.raises(evalharness.InputError, match="one indexed item for each of 3 texts"):
        adapter.encode([*"abc"])
