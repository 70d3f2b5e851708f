"""No miss, note or line of a log holds a known secret."""

import httpx
import pytest
from scripted import chat, json_reply

import cuemark

SECRET = "k7Qw2Lp9Zx4Vb6Nm1Rt8Yh3JuF5d"


@pytest.fixture(autouse=True)
def _known(monkeypatch):
    monkeypatch.setenv("GATEWAY_API_KEY", SECRET)


@pytest.mark.parametrize("before", [0, 78], ids=["whole", "cut through"])
def test_the_log_of_the_proxy(server, record, before):
    lines, path = [], f"{'a' * before}/{SECRET}/{'b' * 60}/chat/completions"
    server.respond = lambda request: json_reply({})
    with (
        record() as cassette,
        cuemark.CassetteServer(cassette, log=lambda *line: lines.append(line)) as proxy,
    ):
        httpx.post(f"{proxy.forward('up', server.url)}/{path}", json=chat())
        refusal = httpx.post(f"{proxy.url}/{path}", json=chat())
    assert [did for did, _ in lines] == ["recording", "refused"]
    assert SECRET[:8] not in f"{lines} {refusal.text}"


def test_a_miss_after_the_cassette_has_closed(server, replay):
    with replay() as cassette:
        proxy = cuemark.CassetteServer(cassette)
    with proxy:
        answer = httpx.post(f"{proxy.forward('up', server.url)}/{SECRET}/chat/completions", json=chat())
    assert "/REDACTED" in answer.text and SECRET not in answer.text


def test_the_warning_that_nothing_was_saved(server, record, send):
    server.respond = lambda request: json_reply({"text": "long" * 100})
    with pytest.warns(cuemark.CassetteWarning, match="/REDACTED/"), record(max_bytes=10):
        send(f"{server.url}/{SECRET}/chat/completions", chat())
