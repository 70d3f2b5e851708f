"""A Node child needs only the cassette, though Node's clients ignore the proxy variables."""

import ssl
import subprocess
from pathlib import Path

import needs
import pytest
import trustme
from scripted import DONE, Server, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss

ROOT = Path(__file__).parents[2]


def node(*arguments):
    if not (ROOT / "examples" / "node" / "node_modules").is_dir():
        needs.missing("`npm ci` in examples/node")
    command = [needs.program("node"), ROOT / "tests" / "support" / "node_clients.mjs", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return ran.stdout.strip() or ran.stderr


@pytest.fixture(params=["http", "https"])
def provider(request, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca.pem"))

    def respond(request):
        number = str(len(server.requests))
        if request.json.get("stream"):
            return sse_reply(delta("a"), delta(number), DONE)
        return json_reply(completion(f"a{number}"))

    with Server(tls if request.param == "https" else None) as server:
        server.respond = respond
        yield server


@pytest.mark.parametrize("client", ["sdk", "stream", "request", "own_connection"])
def test_a_client_replays_with_the_server_stopped(record, replay, provider, client):
    with record():
        assert node(client, provider.url) == "a1 a2"
    provider.stop()
    with replay() as cassette:
        assert node(client, provider.url) == "a1 a2"
    assert [call.text for call in cassette.calls] == ["a1", "a2"]


def test_a_miss_does_not_go_live(replay, provider):
    with pytest.raises(CassetteMiss), replay():
        assert "CassetteMiss" in node("sdk", provider.url)
    assert provider.requests == []


def test_an_excluded_host_is_reached_or_refuses(replay, provider):
    with replay(exclude_hosts=["127.0.0.1"]):
        assert node("sdk", provider.url) == "a1 a2"
        provider.stop()
        assert "APIConnectionError" in node("sdk", provider.url)


def test_another_protocol_goes_straight_to_its_server(replay, provider):
    with replay():
        assert node("socket", provider.url) == f"{provider.server_port} {provider.server_port}"


def test_the_users_own_options_stay(replay, monkeypatch):
    monkeypatch.setenv("NODE_OPTIONS", "--title=mine")
    with replay():
        assert subprocess.check_output([needs.program("node"), "-p", "process.title"]) == b"mine\n"
