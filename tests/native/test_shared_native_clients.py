"""A native client that threads share, and the classes that we stand in for."""

import subprocess
import sys

import pytest
from scripted import chat, completion, json_reply

import cuemark


def test_each_request_of_a_shared_pyreqwest_client_keeps_its_cassette(server, record, tmp_path):
    builder = pytest.importorskip("pyreqwest.client").SyncClientBuilder
    server.respond = lambda request: json_reply(completion("Hi"))
    with record() as outer, builder().build() as client:
        first = client.post(server.chat_url).body_json(chat("first")).build()
        with cuemark.use_cassette(tmp_path / "inner.json", record="missing") as inner:
            second = client.post(server.chat_url).body_json(chat("second")).build()
            first.send(), second.send()
    assert [[call.request.json for call in one.calls] for one in (outer, inner)] == [
        [chat("first")],
        [chat("second")],
    ]
    assert not any("proxy-authorization" in request.headers for request in server.requests)


def test_a_class_is_put_back_with_the_other_patches():
    pytest.importorskip("pycurl")
    code = (
        "import pycurl; from cuemark.clients import hooks; own = pycurl.Curl; hooks.install();"
        "print(pycurl.Curl is own); hooks.uninstall(); print(pycurl.Curl is own)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]
