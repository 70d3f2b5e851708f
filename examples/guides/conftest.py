"""The files here are those that the guides print. They run unchanged in an empty folder."""

import os

import pytest

# The pages show how this fails.
FAILING = {"test_the_time_in_the_system_prompt"}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.name in FAILING:
        item.add_marker(pytest.mark.xfail(raises=AssertionError, strict=True))


@pytest.fixture(autouse=True)
def _the_local_server_answers_for_openai(request, monkeypatch):
    if request.path.name != "test_capital.py":
        return
    server = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server}/v1")
    if request.config.option.cassette_record or request.config.option.no_cassettes:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
