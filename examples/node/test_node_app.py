"""A Node app, in a subprocess, on the test's cassette. Run `npm ci` in this folder first."""

import os
import subprocess
from pathlib import Path

import needs
import pytest

APP = Path(__file__).with_name("ask.mjs")
PROVIDER = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")


@pytest.fixture(autouse=True)
def _node_and_a_local_provider(monkeypatch):
    needs.program("node")
    if not APP.with_name("node_modules").is_dir():
        needs.missing("`npm ci` in examples/node")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{PROVIDER}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "local")


@pytest.mark.cassette
def test_node_app(cassette):
    answer = subprocess.check_output(["node", APP, "What is the capital of France?"], text=True)
    assert "Paris" in answer
    assert cassette.calls[0].usage.output_tokens < 30
