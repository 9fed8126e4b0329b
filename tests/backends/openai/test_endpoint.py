"""Retries, concurrency, size errors and API keys, against a local mock server."""

import re
import threading
import time
from email.utils import formatdate
from itertools import product
from pathlib import Path

import numpy as np
import openai
import pytest

import evalharness
from evalharness.backends.capabilities import Prompt
from evalharness.backends.registry import load_presets
from tests.backends.openai.mock_server import API_KEY
from tests.helpers import encode_hashed_words
from tests.inference.test_engine import count_package_frames


def test_requests_are_concurrent(server):
    adapter = evalharness.load(server.build_reference("embeddings", ",retries=0"), batch_size=1)
    barrier = threading.Barrier(4)
    server.on_request = lambda body: barrier.wait(10)
    assert adapter.encode([*"abcd"]).shape == (4, 64)


@pytest.mark.parametrize(
    ("api", "method_name"),
    [("embeddings", "embed_texts"), *product(["completions", "chat"], ["score_continuations", "generate_texts"])],
)
def test_call_depth_is_at_most_five(server, monkeypatch, api, method_name):
    engine, send_request, depths = evalharness.load(server.build_reference(api)).engine, openai.OpenAI.request, []

    def record_depth(*arguments, **keywords):
        time.sleep(0.05)  # let the main thread block on this request
        depths.append(count_package_frames())
        return send_request(*arguments, **keywords)

    monkeypatch.setattr(openai.OpenAI, "request", record_depth)
    server.queued_responses = [(413, {}, "too large")]  # so that a split or shortened request is measured too
    prompt = Prompt("", [("one", " two")], "three", [" a", " b"])
    getattr(engine, method_name)(["a", "b"] if api == "embeddings" else [prompt])
    assert len(depths) > 1 and 0 < max(depths) <= 5


@pytest.mark.parametrize("response", [(401, {}, f"Incorrect key: {API_KEY}"), (200, {}, {"data": None})])
def test_error_does_not_chain_the_original_exception(server, response):
    adapter = evalharness.load(server.build_reference("embeddings"))
    server.queued_responses = [response]
    with pytest.raises(evalharness.InputError, match=r"Incorrect key|not in the API's format") as error_info:
        adapter.encode(["a"])
    assert error_info.value.__context__ is None and API_KEY not in str(error_info.value)


def test_transient_errors_are_retried_after_the_requested_delay(server):
    server.queued_responses = [(429, {"Retry-After": "1"}, "slow down"), (500, {"retry-after-ms": "1"}, "oops")]
    evalharness.load(server.build_reference("embeddings"))
    assert len(server.requests) == 3 and server.requests[1][0] - server.requests[0][0] >= 1


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("is_date", [False, True])
def test_long_retry_after_is_honoured(server, sleep_delays, status, is_date):
    retry_after = formatdate(time.time() + 300, usegmt=True) if is_date else "300"
    server.queued_responses = [(status, {"Retry-After": retry_after}, "slow down")]
    assert evalharness.load(server.build_reference("embeddings")).encode(["a"]).shape == (1, 64)
    assert sleep_delays == [pytest.approx(300, abs=20 * is_date)]


def test_retries_and_delays_are_bounded(server, sleep_delays):
    server.queued_responses = [(503, {}, "unavailable")] * 3 + [(429, {"Retry-After": "86400"}, "daily quota")]
    with pytest.raises(evalharness.InputError, match="unavailable"):
        evalharness.load(server.build_reference("embeddings", ",retries=2"))
    with pytest.raises(evalharness.InputError, match="retry in 86,400 s"):
        evalharness.load(server.build_reference("embeddings"))
    assert (len(server.requests), len(sleep_delays)) == (4, 2)


SIZE_ERRORS = [
    (500, "input (600 tokens) is too large to process. increase the physical batch size"),
    (429, "Request too large for any in organization org-1 on tokens per min (TPM): Limit 30000, Requested 30601."),
    (400, "Requested 300500 tokens, max 300000 tokens per request"),
]


@pytest.mark.parametrize("size_error", SIZE_ERRORS)
def test_oversized_request_is_split_without_retries(server, sleep_delays, size_error):
    server.max_inputs, server.size_error = 2, size_error
    result = evalharness.load(server.build_reference("embeddings")).engine.embed_texts([*"abcdefg"])
    np.testing.assert_allclose(result.vectors, encode_hashed_words([*"abcdefg"]), atol=1e-4)
    engine = evalharness.load(server.build_reference("completions")).engine
    [response] = engine.score_continuations([Prompt("Say ", [("one", " two")], "now:", [" a", " bb", " ccc"])]).values
    np.testing.assert_allclose(response.value, [-0.2, -0.3, -0.4], atol=1e-6)
    assert (result.stats.truncated_count, response.dropped_shot_count, sleep_delays) == (0, 0, [])


def test_no_preset_uses_a_model_with_a_shutdown_date():
    sources = (path.read_text("utf-8") for path in Path(openai.__file__).parent.glob("types/*.py"))
    notices = "".join(
        notice for source in sources for notice in re.findall(r'- ("[^:]+): Announced\s+shutdown', source)
    )
    models = [preset.source.removeprefix("openai:") for preset in load_presets().values() if preset.adapter == "hosted"]
    assert models and notices and not [model for model in models if f'"{model}"' in notices]


def test_api_key_is_sent_to_the_server_but_never_printed_or_stored(server, dataset_directory, run_cli):
    def reject_after_first_request(body):
        server.queued_responses += [(401, {}, f"Incorrect key: {API_KEY}")] * (len(server.requests) > 1)

    command = ["run", "-m", server.build_reference("chat"), "-t", "glue/rte", "--data-dir", dataset_directory, "--json"]
    cli_results = [run_cli(*command, "--limit", "4")]
    server.requests, server.on_request = [], reject_after_first_request
    cli_results += [
        run_cli(*command),
        run_cli(*command),
        run_cli("run", "-m", server.build_reference("chat", f",api_key={API_KEY}")),
    ]
    assert [cli_result.status for cli_result in cli_results] == [0, 1, 2, 2]
    assert "Incorrect key: [key]" in cli_results[1].out
    assert server.authorization_headers == {f"Bearer {API_KEY}"} and API_KEY not in str(cli_results)
    assert not [file for file in Path().rglob("*") if file.is_file() and API_KEY.encode() in file.read_bytes()]


def test_openai_key_is_not_sent_to_another_base_url(server):
    evalharness.load(server.build_reference("chat").replace(",key_env=MOCK_API_KEY", ""))
    assert server.authorization_headers == {"Bearer none"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("openai:any", "OPENAI_API_KEY"),
        ("openai:any,base_url=http://me:secret@127.0.0.1/v1", "no password"),
        ("openai:any,base_url=http://127.0.0.1/v1,key_env=sk-secret", "that key_env names"),
    ],
)
def test_invalid_settings_are_rejected_before_any_request(run_cli, monkeypatch, model, message):
    for variable_name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable_name, raising=False)
    error = run_cli("run", "-m", model).error
    assert message in error and "secret" not in error
