import os

import pytest
import redis_server


@pytest.fixture(autouse=True)
def _a_local_provider(monkeypatch):
    provider = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "local")


@pytest.fixture
def redis_url():
    with redis_server.running() as port:
        yield f"redis://127.0.0.1:{port}/0"
