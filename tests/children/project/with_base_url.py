import os

import httpx
import pytest


class TestWithGateway:
    @pytest.fixture(scope="class")
    @staticmethod
    def gateway(cassette_server):
        return cassette_server.forward("gateway", os.environ["OPENAI_BASE_URL"])

    @pytest.mark.parametrize("word", ["one", "two"])
    def test_word(self, gateway, word):
        body = {"model": "m", "messages": [{"role": "user", "content": word}]}
        assert word.upper() in httpx.post(f"{gateway}/chat/completions", json=body).text


def test_the_upstream_went_with_its_fixture(cassette_server, cassette):
    assert "gateway" not in cassette_server.upstreams
    assert cassette_server.cassette.calls is cassette.calls
