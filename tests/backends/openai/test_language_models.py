import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import evalharness
from evalharness.backends.capabilities import Prompt
from evalharness.backends.response_parsing import parse_choice
from tests.backends.openai.mock_server import compute_log_prob
from tests.helpers import read_prediction_table, run_quietly, score_task


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported parameter: 'max_tokens' is not supported with this model.",
        "Unsupported value: 'temperature' does not support 0 with this model.",
    ],
)
def test_unsupported_parameter_error_suggests_the_reasoning_setting(server, run_cli, message):
    server.queued_responses = [(400, {}, message)]
    assert "reasoning=true" in run_cli("run", "-m", server.build_reference("chat"), "-t", "starter/lee").error


def write_sentiment_file():
    rows = (
        f"Film {index} is {['dreadful', 'splendid'][index % 2]},{['bad', 'good'][index % 2]}" for index in range(40)
    )
    Path("reviews.csv").write_text("text,label\n" + "\n".join(rows))
    return "reviews.csv"


def classify_sentiment(text):
    return "good" if "splendid" in text else "bad"


@pytest.mark.parametrize(("is_loaded", "settings"), [(False, ""), (True, ",reasoning=true")])
def test_chat_replies_are_cached_until_the_sample_reply_changes(server, is_loaded, settings):
    server.generate_reply, task = classify_sentiment, write_sentiment_file()
    reference = server.build_reference("chat", settings)
    model = evalharness.load(reference) if is_loaded else reference
    assert score_task(model, task).score == 1
    server.requests.clear()
    assert score_task(model, task, out="cached").score == 1 and len(server.requests) == 1
    server.generate_reply = lambda text: "good"
    assert score_task(model, task).metrics["accuracy"] == 0.5


@pytest.mark.slow
def test_check_detects_a_regression_with_an_unchanged_revision(server, run_cli):
    server.generate_reply, task = classify_sentiment, write_sentiment_file()
    model = server.build_reference("chat")
    first_result = score_task(model, task)  # populates the cache
    assert run_cli("check", "--baseline", "b.json", "--update", "-m", model, "-t", task).status == 0
    assert run_cli("check", "--baseline", "b.json").status == 0
    server.generate_reply = lambda text: "bad"  # the reply to the sample text is unchanged
    assert evalharness.load(model).revision == first_result.provenance.revision
    [check_result] = evalharness.check("b.json")
    assert check_result.outcome == "fell"
    assert check_result.score == pytest.approx((1 / 2 + 1 / 3) / 2)  # accuracy and macro F1


def test_completions_score_each_continuation_in_its_context(server, dataset_directory):
    engine = evalharness.load(server.build_reference("completions")).engine
    [response] = engine.score_continuations([Prompt("Say ", [("one", " two")], "now:", [" yes", " not at all"])]).values
    np.testing.assert_allclose(response.value, [compute_log_prob(" yes"), compute_log_prob(" not at all")], atol=1e-6)
    assert score_task(server.build_reference("completions"), "squad/v1", data_dir=dataset_directory).score == 1
    evalharness.check_adapter(server.build_reference("completions"))
    server.supports_echo = False
    with pytest.raises(evalharness.InputError, match="does not echo"):
        evalharness.load(server.build_reference("completions"))


@pytest.mark.slow
def test_unparsed_replies_score_zero_and_are_reported(server, dataset_directory):
    tasks = [
        "glue/sst2",
        "glue/mrpc",
        "glue/cola",
        "superglue/cb",
        "superglue/copa",
        "superglue/record",
        "mmlu/astronomy",
    ]
    results = run_quietly(
        server.build_reference("chat"), [*tasks, "glue/stsb", "superglue/axg"], data_dir=dataset_directory, limit=10
    )
    server.generate_reply = lambda text: None
    results += run_quietly(server.build_reference("chat"), "squad/v2", data_dir=dataset_directory, limit=10)
    for result in results:
        assert (result.protocol, result.prompting.unparsed, result.ties) == ("prompt", result.n, 0), result.traceback
        assert "unparsed" in result.flags and set(result.metrics.values()) == {0}, result.task
    assert "responses could not be parsed" in Path("results/leaderboard.md").read_text("utf-8")


def test_chat_replies_are_scored_and_excess_shots_are_dropped(server, dataset_directory):
    def generate_reply(text):
        keyword_match = re.search(r"Is \d+ (\w+)\?", text)
        return f"The answer is **{re.search(rf'([A-D]). {keyword_match[1]}', text)[1]}**." if keyword_match else "Hello"

    server.generate_reply, server.max_characters = generate_reply, 400
    result = score_task(server.build_reference("chat"), "mmlu/astronomy", data_dir=dataset_directory)
    assert result.score == 1 and not result.prompting.unparsed and result.prompting.prompts_shortened == result.n
    assert 0 < result.prompting.shots_dropped < 5 * result.n and not result.texts.truncated


@pytest.mark.parametrize(
    ("reply", "choices", "expected"),
    [
        *((reply, "A|B|C|D", 1) for reply in ("B", " b.", "(B)", "Answer: B", "B. A cat", "<think>A.</think>\nB\nSo")),
        *((reply, "A|B|C|D", None) for reply in ("A cat", "A or B", "A, B, C, D", "E", "", "Both", "<think>A.")),
        ("No, it does not.", "yes|no", 1),
        ("No one knows", "yes|no", None),
        ("Not sure", "yes|no", None),
        ("3.5", "3|4", None),
        *((reply, "3|4|5", 1) for reply in ("4/5", "Score: 4", "4 out of 5", "4.0.")),
        ("4/10", "4|5", None),
        *(
            (reply, "A|B|C", None)
            for reply in ("A) is wrong, so it is C", "A. Wrong\nB. Right", "A. No wait, B.", "A, B and C")
        ),
        ("Positive: no\nNegative: yes", "negative|positive", None),
        ("2", "so he went home, tired.|so he stayed.", 1),
        ("So he stayed", "so he went home, tired.|so he stayed.", 1),
    ],
)
def test_parse_choice_returns_the_expected_index(reply, choices, expected):
    assert parse_choice(reply, [f" {choice}" for choice in choices.split("|")]) == expected


@pytest.mark.real
def test_transformers_serve_matches_local_inference(real_data_directory):
    question = "What is the capital of France?"
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        port = probe_socket.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", source, "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen([*map(str, command), "--device", "cpu", "--dtype", "float32"]) as process:
        try:
            reference = (
                f"openai:{source},base_url=http://127.0.0.1:{port}/v1,retries=14"  # retry until the server starts
            )
            served_result = evalharness.load(reference).engine.generate_texts([Prompt("", (), question)])
            result = score_task(reference, "glue/sst2", data_dir=real_data_directory, limit=6)
        finally:
            process.kill()
    prompt_text = f"{question}\n\nReply with the answer alone, in as few words as possible."
    local_result = evalharness.load(f"{source},chat=true").engine.generate_texts([Prompt("", (), prompt_text)])
    assert served_result.values[0].value == local_result.values[0].value != ""
    assert result.prompting.unparsed == (read_prediction_table(result).prediction == -1).sum()
