import pytest


@pytest.fixture(autouse=True)
def _any_key_will_do_for_the_local_server(request, monkeypatch):
    """Only recording needs a key."""
    if request.config.option.cassette_record or request.config.option.no_cassettes:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
