import time
from types import SimpleNamespace

import pytest

from tests.backends.openai.mock_server import API_KEY, MockOpenAIServer
from tests.mock_http_server import serve_http


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-alone")
    monkeypatch.setenv("MOCK_API_KEY", API_KEY)
    with serve_http(server := MockOpenAIServer()) as address:
        reference = f"openai:any,base_url={address}/v1,key_env=MOCK_API_KEY"
        server.build_reference = lambda api, settings="": f"{reference},api={api}{settings}"
        yield server


@pytest.fixture
def sleep_delays(monkeypatch):
    """Record the delays between retries instead of sleeping."""
    delays = []
    monkeypatch.setattr("evalharness.common.retries.time", SimpleNamespace(sleep=delays.append, time=time.time))
    return delays
