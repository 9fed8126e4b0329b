"""No string setting of a custom model is written to a file or the terminal, unless it is non-sensitive."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalharness
from tests.backends.openai.mock_server import MockOpenAIServer
from tests.helpers import run_quietly
from tests.mock_http_server import serve_http

SECRET = "sk-Zq81xT0p"
CHECK_ARGUMENTS = ["check", "--baseline", "baseline.json"]
UPDATE_ARGUMENTS = [*CHECK_ARGUMENTS, "--update", "-t", "starter/lee", "-m"]
SOURCE = """
import os

def encode(texts, should_fail=False, letter="e", **options):
    if should_fail:
        raise RuntimeError(f"rejected: {options}")
    if options.get("mode") == "reversed" or options.get("sort_key") or options.get("variant"):
        letter = "z"
    return [[len(text), 50 * text.count(letter)] for text in texts]

def encode_with_key(texts, api_key, region=os.environ.get("DEFAULT_REGION")):
    assert api_key == os.environ["EXPECTED_VALUE"][::-1]
    return encode(texts)

class PublicSettingsModel:
    public_settings = ["checkpoint"]

    def __init__(self, checkpoint, key=None):
        self.fingerprint, self.encode = f"{checkpoint} {key}", encode
"""


@pytest.fixture(autouse=True)
def write_model():
    Path("model.py").write_text(SOURCE)
    yield
    sys.modules.pop("model", None)


def assert_not_leaked(secret, *cli_results):
    paths = [path for path in Path().rglob("*") if path.name != "model.yaml"]
    file_bytes = b"".join(str(path).encode() + (path.read_bytes() if path.is_file() else b"") for path in paths)
    assert (
        secret.encode()
        not in file_bytes + "".join(cli_result.out + cli_result.err for cli_result in cli_results).encode()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        f"key={SECRET}",
        f"openai_key={SECRET}",
        f"cohere_token={SECRET}",
        f"anything={SECRET}",
        f"url=https://user:{SECRET}@example.com/v1",
        f'headers={{"Authorization": "Bearer {SECRET}"}}',
        f'hosts=[["{SECRET}"]]',
    ],
)
def test_setting_is_hidden_from_every_output(run_cli, setting):
    cli_results = [
        run_cli("run", "-m", f"model:encode,{setting}", "-t", "starter/lee", "--json"),
        run_cli(*UPDATE_ARGUMENTS, f"model:encode,{setting}"),
        run_cli("report", "--out", "report.html"),
        run_cli("run", "-m", f"model:encode,should_fail=true,{setting}", "-t", "starter/lee"),
    ]
    assert [cli_result.status for cli_result in cli_results] == [0, 0, 0, 1] and "rejected" in cli_results[-1].err
    assert_not_leaked(SECRET, *cli_results)


@pytest.mark.slow
@settings(max_examples=8)
@given(st.from_regex(r"x[a-z_]{0,9}", fullmatch=True), st.from_regex(r"[Q-Z]{2}[A-Za-z0-9_-]{6,30}", fullmatch=True))
def test_any_name_at_any_depth_is_hidden(run_cli, name, secret):
    Path("model.yaml").write_text(json.dumps({"source": "model:encode", "settings": {name: {"a": [{name: secret}]}}}))
    cli_result = run_cli(
        "run", "-m", "model.yaml", "-m", f"model:encode,{name}={secret}", "-t", "starter/lee", "--json"
    )
    assert cli_result.status == 0
    assert_not_leaked(secret, cli_result)


def test_hidden_values_are_distinguished_and_non_sensitive_values_are_shown():
    Path("weights").mkdir()
    references = ["variant=First-1", "variant=Second-2", "mode=reversed,path=weights,size=3,language=en"]
    first_result, second_result, public_result = run_quietly(
        [f"model:encode,{reference}" for reference in references], "starter/lee"
    )
    assert (
        first_result.model != second_result.model
        and first_result.provenance.settings != second_result.provenance.settings
    )
    assert public_result.model == f"model:encode,{references[2]}" and len(evalharness.read_results("results")) == 3


def test_declared_settings_are_shown_and_a_fingerprint_is_redacted(run_cli):
    cli_result = run_cli(
        "run", "-m", f"model:PublicSettingsModel,checkpoint=org/Model-2,key={SECRET}", "-t", "starter/lee"
    )
    assert cli_result.status == 0 and "checkpoint=org/Model-2" in cli_result.out
    assert_not_leaked(SECRET, cli_result)


def test_signature_error_shows_no_default_value(run_cli, monkeypatch):
    monkeypatch.setenv("DEFAULT_REGION", "region-from-environment")
    assert "region-from" not in run_cli("run", "-m", "model:encode_with_key,typo=1").error


@pytest.mark.parametrize("variable_name", ["EVALHARNESS_SETTING_API_KEY", "SERVICE_TOKEN"])
def test_check_reads_a_required_credential_from_the_environment(run_cli, monkeypatch, variable_name):
    monkeypatch.setenv("EXPECTED_VALUE", SECRET[::-1])
    monkeypatch.setenv(variable_name, SECRET)
    update_result = run_cli(*UPDATE_ARGUMENTS, f"model:encode_with_key,api_key={SECRET}")
    assert (update_result.status, run_cli(*CHECK_ARGUMENTS).status) == (0, 0)
    monkeypatch.delenv(variable_name)
    assert variable_name in run_cli(*CHECK_ARGUMENTS).error
    assert_not_leaked(SECRET, update_result)


@pytest.mark.parametrize(("setting", "status"), [(f"key={SECRET}", 0), ("sort_key=Title", 1), ("variant=First-1", 2)])
def test_check_fails_if_a_missing_setting_changes_the_model(run_cli, monkeypatch, setting, status):
    name, _, value = setting.partition("=")
    run_cli(*UPDATE_ARGUMENTS, f"model:encode,{setting}", "--tolerance", "100")
    cli_result, variable_name = run_cli(*CHECK_ARGUMENTS), f"EVALHARNESS_SETTING_{name.upper()}"
    assert cli_result.status == status and (
        not status or variable_name in (cli_result.out + cli_result.err).replace("\\", "")
    )
    monkeypatch.setenv(variable_name, value)
    assert run_cli(*CHECK_ARGUMENTS).status == 0


def test_token_in_a_hosted_models_path_is_hidden(run_cli, monkeypatch):
    server = MockOpenAIServer()
    with serve_http(server) as address:
        model = f"openai:embed,base_url={address}/gateway/{SECRET}/v1,retries=0"
        cli_results = [run_cli("run", "-m", model, "-t", "starter/lee", "--json"), run_cli(*UPDATE_ARGUMENTS, model)]
        monkeypatch.setenv("EVALHARNESS_SETTING_BASE_URL", f"{address}/gateway/{SECRET}/v1")
        cli_results.append(run_cli(*CHECK_ARGUMENTS))
        server.queued_responses = [(404, {}, f"no route for {SECRET}")]
        cli_results.append(run_cli(*CHECK_ARGUMENTS))
        server.queued_responses = [(404, {}, "no route")]
        with pytest.raises(evalharness.InputError, match=r"/#\w{8}: NotFoundError"):
            evalharness.load(model)
    assert [cli_result.status for cli_result in cli_results] == [0, 0, 0, 2] and "no route for" in cli_results[-1].err
    assert_not_leaked(SECRET, *cli_results)


@pytest.mark.parametrize(
    "escape_function", ["urllib.parse.quote_plus", "repr", "json.dumps", "str.encode", "str.lower"]
)
def test_escaped_secret_is_redacted(run_cli, escape_function):
    Path("escaping.py").write_text(
        f"import json, urllib.parse\ndef encode(texts, key): raise OSError({escape_function}(key))"
    )
    cli_result = run_cli("run", "-m", "escaping:encode,key=Zq7+é\\k/9xpq2lm=", "-t", "starter/lee")
    sys.modules.pop("escaping")
    assert "[hidden]" in cli_result.err
    assert_not_leaked("9xpq2lm", cli_result)


@pytest.mark.parametrize(
    "content",
    [
        f"source: model:encode\nsettings: {{key:{SECRET}}}",
        f"source: model:encode,key={SECRET}",
        f"source: model:encode key={SECRET}",
        f"source: model:encode\nsettings:\n  key: *{SECRET}",
        f"source: model:encode\nsettings:\n  key: !{SECRET}",
        f"source: model:encode\nsettings: key={SECRET}",
    ],
)
def test_syntax_error_does_not_show_the_secret(run_cli, content):
    Path("model.yaml").write_text(content)
    assert SECRET not in run_cli("run", "-m", "model.yaml", "-t", "starter/lee").error


def test_setting_types_are_preserved():
    Path("recording.py").write_text(
        "received_options = {}\ndef encode(texts, **options): return received_options.update(options) or [[1]]"
    )
    Path("model.yaml").write_text('source: recording:encode\nsettings: {version: "1.10", flag: "true", rate: 1e-3}')
    evalharness.load("model.yaml,key=12345e678,size=8").encode(["text"])
    expected = {"version": "1.10", "flag": "true", "rate": 0.001, "key": "12345e678", "size": 8}
    assert sys.modules.pop("recording").received_options == expected
