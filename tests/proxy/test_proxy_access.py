import json
import socket

import pytest
from browser import chromium
from proxied import CHAT, ask, serving
from scripted import DONE, Reply, Server, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss, CassetteServer, OptionError

PAGE = "http://localhost:5173"


@pytest.fixture
def proxy(server, record):
    with serving(record(), server) as running:
        running.allow_origin(PAGE)
        yield running


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "127.0.0.1.other.example"},
        {"origin": "http://localhost:5174"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused(proxy, server, headers):
    response = ask(proxy.port, headers=headers)
    assert (response.status, response.headers["access-control-allow-origin"]) == (403, None)
    assert (server.requests, proxy.cassette.calls) == ([], [])


def test_a_pages_cookies_stay_here_and_the_upstreams_cors_headers_are_replaced(proxy, server):
    server.reply(json_reply(completion("a"), headers={"access-control-allow-origin": "*"}))
    response = ask(proxy.port, headers={"origin": PAGE, "cookie": "session=1", "referer": PAGE})
    assert response.headers.get_all("access-control-allow-origin") == [PAGE]
    assert not {"origin", "cookie", "referer"} & set(server.requests[0].headers)


def test_a_browsers_cookies_stay_here_when_it_names_no_origin(proxy, server):
    server.reply(json_reply(completion("a")))
    ask(proxy.port, headers={"sec-fetch-site": "none", "cookie": "session=1", "referer": PAGE})
    assert not {"cookie", "referer"} & set(server.requests[0].headers)


@pytest.mark.parametrize("target", ["/", "/other/chat", "/openai/../admin", "/openai/%2e%2e/admin", "{url}"])
def test_only_what_lies_under_an_upstream_is_forwarded(proxy, server, target):
    with Server() as other:
        response = ask(proxy.port, target=target.format(url=other.chat_url))
    assert response.status == 404 and "/openai" in json.loads(response.body)["message"]
    assert server.requests == other.requests == []


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"hello\r\n\r\n", b"400"),
        (b"GET / HTTP/1.1\r\nauthorization : a-key\r\n\r\n", b"400"),
        (b"POST /openai/x HTTP/1.1\r\nhost: localhost\r\ncontent-length: 999999999999\r\n\r\n", b"413"),
    ],
)
def test_a_bad_request_is_refused_and_the_proxy_carries_on(proxy, server, sent, status):
    with socket.create_connection(("127.0.0.1", proxy.port), 10) as child, child.makefile("rb") as reader:
        child.sendall(sent)
        answer = reader.read()
    assert answer.split()[1] == status and b"a-key" not in answer
    server.reply(json_reply(completion("a")))
    assert ask(proxy.port).status == 200


def test_an_offer_of_http2_is_ignored(server, record):
    server.reply(json_reply(completion("a")))
    with serving(record(), server) as proxy:
        offered = ask(proxy.port, headers={"connection": "upgrade", "upgrade": "h2c"})
    assert (offered.status, len(proxy.cassette.calls)) == (200, 1)


def test_upstreams_are_where_the_sdks_would_have_gone(replay, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1/gateway/")
    monkeypatch.setenv("OLLAMA_HOST", "localhost")
    monkeypatch.setenv("NO_PROXY", "intranet")
    with replay(providers={"http://127.0.0.1:2/v1": "mine"}) as cassette, CassetteServer(cassette) as proxy:
        upstreams, env = proxy.upstreams, proxy.env
    assert upstreams["anthropic"] == "http://127.0.0.1:1/gateway"
    assert upstreams["ollama"] == "http://localhost:11434"
    assert upstreams["mine"] == "http://127.0.0.1:2/v1"
    assert env["ANTHROPIC_BASE_URL"] == f"{proxy.url}/anthropic"
    assert env["NO_PROXY"] == "intranet,127.0.0.1"
    assert env["OPENAI_API_KEY"] and "AZURE_OPENAI_ENDPOINT" not in env


@pytest.mark.parametrize(
    "url", ["localhost:1", "ftp://localhost", "http://me:hunter2@localhost", "{own}/openai"]
)
def test_a_bad_upstream_is_an_error_that_quotes_no_password(proxy, url):
    with pytest.raises(OptionError, match="The upstream 'mine'") as error:
        proxy.forward("mine", url.format(own=proxy.url))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("origin", ["*", "null", "localhost:5173", f"{PAGE}/app"])
def test_only_one_exact_origin_can_be_allowed(proxy, origin):
    with pytest.raises(OptionError, match="is not one origin"):
        proxy.allow_origin(origin)


FETCH = """async ([url, body]) => {
    const headers = {"content-type": "application/json", authorization: "Bearer k"};
    try {
        const response = await fetch(url, {method: "POST", headers, body});
        return [response.status, await response.text()];
    } catch (error) {
        return [0, error.name];
    }
}"""


def test_chromium_records_and_replays_from_an_allowed_origin_only(server, record, replay):
    def fetch(site, proxy, word="Hi"):
        page.goto(site.url)
        return page.evaluate(FETCH, [proxy.url + CHAT, json.dumps(chat(word, stream=True))])

    server.reply(sse_reply(delta("a"), DONE))
    with Server() as mine, Server() as foreign, chromium() as browser:
        mine.respond = foreign.respond = lambda _: Reply(body=b"<p>", headers={"content-type": "text/html"})
        page = browser.new_page()
        for use in (record(), replay()):
            with serving(use, server) as proxy:
                proxy.allow_origin(mine.url)
                assert fetch(foreign, proxy) == [0, "TypeError"]
                page.evaluate("url => fetch(url, {mode: 'no-cors'}).catch(String)", proxy.url + CHAT)
                assert fetch(mine, proxy) == [200, (delta("a") + DONE).decode()]
        with pytest.raises(CassetteMiss), serving(replay(), server) as proxy:
            proxy.allow_origin(mine.url)
            status, body = fetch(mine, proxy, "Another")
    assert status == 400 and "CassetteMiss" in body
    assert len(server.requests) == 1
