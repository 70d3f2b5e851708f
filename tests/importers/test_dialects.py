"""Reading other recorders' files."""

import base64
import codecs
import gzip
import io
import json
import zlib

import brotli
import pytest
import requests
import vcr
import yaml
import zstandard
from foreign_files import JSON, KEY, URL, as_yaml, interaction, write
from scripted import DONE, chat, completion, delta, json_reply

import cuemark
from cuemark.secrets import markers

ANSWER = json.dumps(completion("Hello")).encode()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "old.yaml"


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", gzip.compress(ANSWER)),
        ("br", brotli.compress(ANSWER)),
        ("zstd", zstandard.compress(ANSWER)),
        ("deflate", zlib.compress(ANSWER)),
        ("gzip, br", brotli.compress(gzip.compress(ANSWER))),
        ("**REDACTED**", gzip.compress(ANSWER)),
        *((stale, ANSWER) for stale in ("gzip", "br", "zstd", "deflate")),
    ],
    ids=lambda value: value if isinstance(value, str) else "stale" if value == ANSWER else "coded",
)
def test_a_body_is_decoded_whether_or_not_its_headers_are_stale(file, coding, body):
    headers = {**JSON, "Content-Encoding": [coding], "Content-Length": ["7"]}
    [call] = cuemark.load(write(file, interaction(answer=body, response_headers=headers))).calls
    assert call.response.body == ANSWER
    assert list(call.response.headers) == [("content-type", "application/json")]


def test_a_compressed_body_that_is_cut_short_is_an_error(file):
    write(
        file, interaction(answer=gzip.compress(ANSWER)[:-20], response_headers={"content-encoding": ["gzip"]})
    )
    with pytest.raises(cuemark.CassetteError, match="call 0 cannot be used, as its gzip data is damaged"):
        cuemark.load(file)


def test_a_stream_with_a_masked_type_gets_its_frames_and_type_back(file):
    frames = [delta("Hel"), delta("lo"), DONE]
    write(
        file,
        interaction(chat(stream=True), b"".join(frames), response_headers={"Content-Type": "**REDACTED**"}),
    )
    [call] = cuemark.load(file).calls
    assert call.frames == list(map(cuemark.Frame, frames))
    assert (call.text, call.response.header("content-type")) == ("Hello", "text/event-stream")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: b"# a comment\n---\n" + text.encode(),
        lambda text: json.dumps(yaml.safe_load(text), indent=4).encode(),
        lambda text: yaml.safe_dump(yaml.safe_load(text), default_style='"').encode(),
        lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True).encode(),
    ],
    ids=["crlf", "bom", "utf-16", "gzip", "comment", "json", "quoted", "flow"],
)
def test_a_file_reads_the_same_however_it_was_saved(file, saved):
    [clean] = cuemark.load(write(file)).calls
    file.write_bytes(saved(file.read_text()))
    [call] = cuemark.load(file).calls
    assert (call.key, call.response) == (clean.key, clean.response)


def test_our_own_file_loads_after_a_formatter_sorted_it(path, record, send, server):
    server.reply(json_reply(completion("Hello")))
    with record():
        send(server.chat_url, chat())
    path.write_bytes(
        codecs.BOM_UTF8 + json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True).encode()
    )
    loaded = cuemark.load(path)
    assert isinstance(loaded, cuemark.Cassette)
    assert ([call.text for call in loaded.calls], loaded.stats.size) == (["Hello"], 1)


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO, lambda data: iter([data[:9], data[9:]])])
def test_what_vcrpy_records_from_a_file_or_an_iterator_is_read(file, server, wrap):
    server.reply(json_reply(completion("Hello")))
    with vcr.use_cassette(str(file)):
        requests.post(server.chat_url, data=wrap(json.dumps(chat()).encode()))
    [call] = cuemark.load(file).calls
    assert (call.request.json, call.text) == (chat(), "Hello")
    assert call.recorded_at.endswith("+00:00")


def test_the_format_before_vcrpy_1_is_read(file):
    file.write_text(
        """
- request: !!python/object:vcr.request.Request
    body: null
    headers: !!python/object/apply:__builtin__.frozenset
    - - !!python/tuple [Accept, text/plain]
    host: example.com
    method: GET
    path: /a?b=1
    port: 443
    protocol: https
  response:
    body: {string: !!python/unicode hi}
    headers: ["Content-Type: text/plain\\r\\n"]
    status: {code: 200, message: OK}
"""
    )
    [call] = cuemark.load(file).calls
    assert (call.provider, call.endpoint.plain, call.request.headers["accept"]) == (
        "example.com",
        "/a?b=1",
        "text/plain",
    )
    assert (call.response.body, call.response.header("content-type")) == (b"hi", "text/plain")


def test_a_har_file_with_base64_and_pseudo_headers_is_read(file):
    request = {"method": "POST", "url": URL, "headers": [{"name": ":path", "value": "/"}]}
    request["postData"] = {"text": json.dumps(chat())}
    content = {"text": base64.b64encode(ANSWER).decode(), "encoding": "base64"}
    entry = {"request": request, "response": {"status": 200, "headers": [], "content": content}}
    file.write_text(json.dumps({"log": {"entries": [entry | {"startedDateTime": "2026-01-02T03:04:05Z"}]}}))
    [call] = cuemark.load(file).calls
    assert (call.text, call.recorded_at) == ("Hello", "2026-01-02T03:04:05+00:00")


def test_parsed_values_keep_their_types_and_aliases_work(file):
    values = ["no", "1e5", "1.5e19", "12:30", "007", "2026-01-01", "null", None, True, 1e-7, 2**70, -0.5]
    call = interaction()
    del call["request"]["body"]
    call["request"]["parsed_body"] = chat(stop=values, again=values)
    assert "*id" in write(file, call).read_text()
    assert cuemark.load(file).calls[0].request.json == chat(stop=values, again=values)


def test_load_takes_secrets_out_and_leaves_token_exchanges_out(file):
    token = "ya0-Zk83hVq91LpWm27"
    exchange = interaction(
        "grant_type=client_credentials&client_id=a",
        {"access_token": token},
        url="https://auth.example.com/token",
    )
    call = interaction(
        chat(f"{KEY} {token}"), url=f"{URL}?key=Hs72kLq0Zm4X", headers={"x-gateway": ["Jd83nW0q"]}
    )
    [loaded] = cuemark.load(write(file, exchange, call)).calls
    assert loaded.request.json == chat(f"{markers.counted(KEY)} {markers.counted(token)}")
    assert loaded.request.url == f"{URL}?key=REDACTED"
    assert set(loaded.request.headers) == {"content-type", "x-gateway"}
    assert loaded.request.headers["x-gateway"].startswith("REDACTED-")


def test_a_python_tag_is_refused_and_never_run(file, tmp_path):
    file.write_text(f"interactions:\n- !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n")
    with pytest.raises(
        cuemark.CassetteError, match=r"line 2: it has the tag 'python/object/apply:os\.mkdir'"
    ):
        cuemark.load(file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (as_yaml(interaction())[:60], "cut short"),
        (
            "interactions:\n<<<<<<< HEAD\n- a: 1\n=======\n>>>>>>> b\n",
            "line 2: it holds a merge conflict",
        ),
        ('{"interactions": [\n{"request":', "line 2: it is cut short"),
        ("interactions:\n- request: {}\n", "call 0 cannot be used, as it lacks 'response'"),
        ("interactions: &a [*a]\n", "an alias refers to itself"),
        ("requests: [1]\nresponses: []\n", "1 requests and 0 responses"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("services: {}\n", "is not a cassette"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_it_and_the_cause(file, text, problem):
    file.write_text(text)
    with pytest.raises(cuemark.CassetteError, match=problem) as raised:
        cuemark.load(file)
    assert str(file) in str(raised.value)


def test_a_credential_that_one_answer_hands_out_is_removed_from_later_urls(file):
    login = interaction({}, {"session_token": "Zk83hVq91LpWm27"}, url="https://app.example.com/login")
    later = interaction(url="https://app.example.com/s/Zk83hVq91LpWm27")
    first, second = cuemark.load(write(file, login, later)).calls
    marker = json.loads(first.response.body)["session_token"]
    assert marker.startswith("REDACTED-") and second.request.url == f"https://app.example.com/s/{marker}"
