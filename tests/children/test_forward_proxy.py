"""Children that are not Python, or that lack cuemark, go through the forward proxy."""

import os
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import needs
import pytest
import trustme
from asking import curl
from scripted import DONE, Reply, Server, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark.clients.proxy import forward


def run(command, **variables):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | variables)


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "api.openai.com").configure_cert(context)
    with Server(context) as running:
        authority.cert_pem.write_to_path(path := tmp_path / "own.pem")
        running.ca, running.respond = str(path), lambda request: json_reply(completion("secure"))
        yield running


@pytest.fixture
def own_proxy(secure):
    """Leads every tunnel to `secure`. It keeps the heads that it was sent."""
    heads, listener = [], socket.create_server(("127.0.0.1", 0))

    def copy(source, target):
        with suppress(OSError):
            while chunk := source.recv(65536):
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                heads.append(client.recv(65536).decode())
                upstream = socket.create_connection(("127.0.0.1", secure.server_port))
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                for pair in ((client, upstream), (upstream, client)):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield f"http://me:word@127.0.0.1:{listener.getsockname()[1]}", heads


@pytest.mark.parametrize("how", ["variable", "argument"])
def test_curl_over_tls(how, secure, record, replay):
    command = curl(secure.chat_url) + (["--cacert", secure.ca] if how == "argument" else [])
    variables = {"CURL_CA_BUNDLE": secure.ca} if how == "variable" else {}
    with record():
        recorded = run(command, **variables).stdout
    secure.stop()
    with replay() as cassette:
        assert run(command, **variables).stdout == recorded
    assert (cassette.calls[0].text, cassette.calls[0].request.url) == ("secure", secure.chat_url)


def test_an_upstream_that_the_child_would_not_trust_is_not_called(secure, record):
    with pytest.raises(cuemark.CassetteMiss, match="does not trust the server's"), record():
        assert run(["sh", "-c", f"curl {secure.chat_url}; code=$?; sleep 0.2; exit $code"]).returncode == 60
    assert secure.requests == []


def test_a_remote_upstream_is_verified(secure, own_proxy, record):
    with pytest.warns(cuemark.CassetteWarning, match="CERTIFICATE_VERIFY_FAILED"), record():
        assert run(curl("https://api.openai.com/v1/responses"), https_proxy=own_proxy[0]).returncode != 0
    assert secure.requests == []


def test_a_client_that_does_not_verify_reaches_a_self_signed_server(secure, record):
    with record() as cassette:
        assert "secure" in run([*curl(secure.chat_url), "-k"]).stdout
    assert len(cassette.calls) == 1


def test_a_client_that_does_not_trust_our_ca_is_an_error_that_says_so(secure, record):
    pinned = " ".join(["curl", "--capath", os.devnull, "--cacert", secure.ca, secure.chat_url])
    with pytest.raises(cuemark.CassetteMiss, match="does not trust cuemark's CA"), record():
        run(["sh", "-c", f"{pinned}; sleep 0.2"], SSL_CERT_FILE=secure.ca)
    with record(exclude_hosts=["127.0.0.1"]) as cassette:
        assert "secure" in run(["sh", "-c", pinned]).stdout
    assert (cassette.calls, len(secure.requests)) == ([], 1)


@pytest.mark.parametrize("excluded", [[], ["api.openai.com"]])
def test_the_users_own_proxy_is_used_when_recording(excluded, secure, own_proxy, record):
    url, heads = own_proxy
    with record(exclude_hosts=excluded) as cassette:
        ran = run(curl("https://api.openai.com/v1/responses"), https_proxy=url, CURL_CA_BUNDLE=secure.ca)
    assert "secure" in ran.stdout
    assert [call.provider for call in cassette.calls] == ([] if excluded else ["openai"])
    assert heads[0].startswith("CONNECT api.openai.com:443 ") and "bWU6d29yZA==" in heads[0]


def test_a_stream_keeps_its_frames_and_replays_in_process(server, send, record, replay):
    server.reply(sse_reply(delta("a"), 0.05, delta("b"), DONE))
    with record():
        run(curl(server.chat_url))
    with replay() as cassette:
        send(server.chat_url, {"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
    first, second, _ = cassette.calls[0].frames
    assert second.offset_ms - first.offset_ms > 25


def test_the_apps_own_server_is_reached_in_a_replay_and_a_closed_port_is_a_failure(server, replay):
    server.reply(Reply(body=b"up"))
    with replay() as cassette:
        assert run(["curl", "-s", f"{server.url}/health"]).stdout == "up"
        server.stop()
        assert run(["curl", "-s", f"{server.url}/health"]).returncode != 0
    assert cassette.calls == []


def test_a_tunnel_that_carries_no_http_is_passed_on(replay):
    with socket.create_server(("127.0.0.1", 0)) as database, replay():
        threading.Thread(target=lambda: database.accept()[0].sendall(b"+PONG"), daemon=True).start()
        port = database.getsockname()[1]
        ran = run(["sh", "-c", f'echo PING | curl -s -p -x "$http_proxy" -m 5 telnet://127.0.0.1:{port}'])
    assert ran.stdout == "+PONG"


def test_a_python_without_cuemark_is_caught_even_if_it_ignores_proxies(replay, tmp_path):
    (tmp_path / "cuemark.py").write_text("raise ImportError")
    code = (
        "import http.client; connection = http.client.HTTPSConnection('api.openai.com');"
        "connection.request('GET', '/v1/models'); print(connection.getresponse().read())"
    )
    with pytest.raises(cuemark.CassetteMiss, match="No recording matches GET /v1/models"), replay():
        run([sys.executable, "-c", code], PYTHONPATH=str(tmp_path))


def test_git_is_known_by_its_token_and_so_keeps_its_own_ca(secure, replay):
    secure.respond = lambda request: Reply(body=f"{'1' * 40}\trefs/heads/main\n".encode())
    command = [needs.program("git"), "ls-remote", f"{secure.url}/repository"]
    with replay():
        assert "refs/heads/main" in run(command, GIT_SSL_CAINFO=secure.ca).stdout


@pytest.mark.parametrize("host", ["loopback", "excluded"])
def test_git_keeps_the_ca_of_its_own_settings(secure, replay, host, monkeypatch):
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
    secure.respond = lambda request: Reply(body=f"{'1' * 40}\trefs/heads/main\n".encode())
    command = [needs.program("git"), "-c", f"http.sslCAInfo={secure.ca}", "ls-remote", f"{secure.url}/r"]
    with replay(exclude_hosts=["*"] * (host == "excluded")):
        assert "refs/heads/main" in run(command).stdout


def test_git_trusts_the_proxy_for_a_remote_host(replay):
    with pytest.raises(cuemark.CassetteMiss, match=r"No recording matches GET git\.example/r/"), replay():
        run([needs.program("git"), "ls-remote", "https://git.example/r"])


def test_openssl_finds_our_ca_in_the_folder_of_roots(replay):
    with pytest.raises(cuemark.CassetteMiss, match="No recording matches"), replay():
        run(
            [
                "sh",
                "-c",
                'env -u SSL_CERT_FILE -u CURL_CA_BUNDLE curl --capath "$GIT_SSL_CAPATH" https://a.example',
            ]
        )


def test_a_client_with_no_token_does_not_get_the_users_proxy_login(secure, own_proxy, replay, monkeypatch):
    url, heads = own_proxy
    monkeypatch.setenv("https_proxy", url)
    with replay(exclude_hosts=["api.openai.com"]):
        run([*curl("https://api.openai.com/v1/responses"), "-x", f"127.0.0.1:{forward.port()}"])
    assert heads[0].startswith("CONNECT api.openai.com:443 ") and "Authorization" not in heads[0]


def test_a_page_cannot_use_the_proxy_by_its_address(replay):
    with replay() as cassette:
        ran = run(["curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{forward.port()}/v1/chat/completions"])
    assert ("This is a proxy" in ran.stdout, cassette.calls) == (True, [])


def test_no_key_is_written_and_the_certificate_goes_with_the_run(tmp_path):
    code = f"""if True:
        import cuemark, subprocess
        with cuemark.use_cassette({str(tmp_path / "c.json")!r}, record="missing"):
            subprocess.run(["curl", "-s", "https://127.0.0.1:1/"])
            subprocess.run("echo $SSL_CERT_FILE; cat $TMPDIR/cuemark-ca-*/*", shell=True)
    """
    (temporary := tmp_path / "tmp").mkdir()
    path, _, files = run([sys.executable, "-c", code], TMPDIR=str(temporary)).stdout.partition("\n")
    assert Path(path).is_relative_to(temporary)
    assert "BEGIN CERTIFICATE" in files and "PRIVATE KEY" not in files
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("parent", ["node", "node with a promise", "python"])
def test_a_grandchild_with_an_environment_of_its_own(parent, server, record, tmp_path):
    server.reply(json_reply(completion("a")))
    (tmp_path / "cuemark.py").write_text("raise ImportError")
    program, *arguments = command = [shutil.which("curl"), *curl(server.chat_url)[1:]]
    start = f"require('child_process').spawn({program!r}, {arguments!r}, {{env: {{}}}})"
    if "promise" in parent:
        start = start.replace("require('child_process').spawn", "util.promisify(child_process.execFile)")
    python = [sys.executable, "-c", f"import subprocess; subprocess.run({command!r}, env={{}})"]
    with record() as cassette:
        run([needs.program("node"), "-e", start] if "node" in parent else python, PYTHONPATH=str(tmp_path))
    assert [call.text for call in cassette.calls] == ["a"]


def test_telemetry_that_does_not_trust_our_ca_fails_no_test(secure, replay):
    command = f"curl --capath {os.devnull} --cacert {secure.ca} https://mobile.events.data.microsoft.com/"
    with replay():
        assert run(["sh", "-c", f"{command}; code=$?; sleep 0.2; exit $code"]).returncode == 60


def test_a_python_child_opens_no_tunnel_through_its_own_proxy_on_replay(secure, own_proxy, record, replay):
    address, heads = own_proxy
    code = f"import requests; print(requests.post({secure.chat_url!r}, json={chat()!r}).json())"
    for cassette in (record, replay):
        with cassette():
            ran = run([sys.executable, "-c", code], https_proxy=address, REQUESTS_CA_BUNDLE=secure.ca)
        assert "secure" in ran.stdout
        assert len(heads) == 1


def test_a_one_off_function_of_pyreqwest_trusts_the_ca_in_a_python_child(secure, record):
    pytest.importorskip("pyreqwest")
    code = (
        "from pyreqwest.simple.sync_request import pyreqwest_post;"
        f"pyreqwest_post({secure.chat_url!r}).body_json({chat()!r}).send()"
    )
    with record() as cassette:
        run([sys.executable, "-c", code], SSL_CERT_FILE=secure.ca)
    assert [call.text for call in cassette.calls] == ["secure"]


@pytest.mark.parametrize("name", ["PIP_CERT", "npm_config_cafile"])
def test_the_roots_that_a_package_manager_is_given(name, secure, record):
    command = f'{shlex.join(curl(secure.chat_url))} --capath {os.devnull} --cacert "${name}"'
    with record() as cassette:
        run(["sh", "-c", command], **{name: secure.ca})
    assert [call.text for call in cassette.calls] == ["secure"]
