import pytest


@pytest.fixture(autouse=True)
def _any_key_will_do_for_the_local_server(request, monkeypatch):
    if request.config.option.cassette_record in ("missing", "all", "verify"):
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
