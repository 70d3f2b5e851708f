"""A replay gives the app the headers and the bytes that it got live."""

import base64
import gzip
import hashlib
import io
import json
import re
import time
import uuid
import zlib
from email.utils import formatdate, parsedate_to_datetime

import boto3
import brotli
import httpx2
import openai
import pytest
import time_machine
from botocore.config import Config
from botocore.exceptions import FlexibleChecksumError
from scripted import DONE, Reply, chat, completion, delta, json_reply, sse_reply

from cuemark.wire import checksums

EVERYWHERE = {"include_hosts": "127.0.0.1"}
SECRET = "sk-proj-" + "h4Tq9Lw2Xc7Vb1Nm5Kd8Rz3P" * 2
DAY_S = 86_400


def b64(digest):
    return base64.b64encode(digest).decode()


def crc32(body):
    return b64(zlib.crc32(body).to_bytes(4))


@pytest.fixture
def both(server, record, replay):
    """What an action gives while recording, and then on replay."""

    def run(action, **options):
        with record(**EVERYWHERE, **options):
            live = action()
        server.stop()
        with replay(**EVERYWHERE, **options):
            return live, action()

    return run


@pytest.fixture
def download(server):
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    s3 = boto3.client("s3", endpoint_url=server.url, config=Config(retries={"max_attempts": 0}), **keys)
    return lambda **more: s3.get_object(Bucket="bucket", Key="key", **more)["Body"].read()


def test_headers_are_kept_unless_useless_or_of_the_account(send, server, both):
    useful = {"x-ratelimit-remaining-requests": "3", "x-request-id": "req_1", "x-queue-time": "2"}
    others = {
        "cf-ray": "1",
        "openai-organization": "acme",
        "set-cookie": "__cf_bm=a",
        "x-frame-options": "DENY",
    }
    server.reply(json_reply(completion("a"), headers=useful | others))
    _, replayed = both(lambda: send(server.chat_url, chat()).headers)
    assert useful.items() <= replayed.items()
    assert replayed.keys() - useful.keys() == {"content-type", "content-length"}


def test_an_echo_carries_the_value_of_this_run(client, server, both, path):
    def respond(request):
        sent = request.headers["x-request-id"]
        return json_reply({}, headers={"x-request-id": sent, "x-reply-to": f"id={sent}; hop=1"})

    def ask():
        sent = str(uuid.uuid4())
        headers = client.send(server.url, headers={"x-request-id": sent}).headers
        assert (headers["x-request-id"], headers["x-reply-to"]) == (sent, f"id={sent}; hop=1")
        return sent

    server.respond = respond
    assert both(ask)[0] not in path.read_text()


@pytest.mark.parametrize(("lifetime_s", "names"), [(3600, ["theme"]), (-3600, [])])
def test_a_cookie_has_expired_only_if_it_had_when_recording(server, record, replay, lifetime_s, names):
    expires = formatdate(time.time() + lifetime_s, usegmt=True)
    server.reply(json_reply({}, headers={"set-cookie": f"theme=dark; Expires={expires}; Path=/"}))
    with record(**EVERYWHERE):
        assert list(httpx2.get(server.url).cookies) == names
    with time_machine.travel(time.time() + 400 * DAY_S), replay(**EVERYWHERE):
        assert list(httpx2.get(server.url).cookies) == names


def test_a_session_cookie_is_hidden_and_is_sent_back(server, both, path):
    session = "Zk83hVq91LpWm27Tq4Xc9Rb5"
    server.reply(json_reply({}, headers={"set-cookie": f"sid={session}; HttpOnly"}), json_reply("welcome"))

    def visit():
        with httpx2.Client(base_url=server.url) as browser:
            browser.get("/login")
            return list(browser.cookies), browser.get("/home").json()

    assert both(visit) == ((["sid"], "welcome"),) * 2
    assert session not in path.read_text()


def test_a_cacheable_answer_is_still_fresh(send, server, record, replay):
    server.reply(json_reply({}, headers={"cache-control": "max-age=600"}))
    with record(**EVERYWHERE):
        send(server.url)
    with time_machine.travel(later := time.time() + 9 * DAY_S), replay(**EVERYWHERE):
        date = parsedate_to_datetime(send(server.url).headers["date"])
    assert round((date.timestamp() - later) / DAY_S) == 0


def test_checksums_fit_a_scrubbed_body(send, server, both):
    def of(body):
        md5, sha = hashlib.md5(body).digest(), hashlib.sha256(body).digest()
        return {
            "content-md5": b64(md5),
            "x-amz-crc32": str(zlib.crc32(body)),
            "x-amz-checksum-sha256": b64(sha),
            "x-checksum-sha256": sha.hex(),
            "x-goog-hash": f"md5={b64(md5)}",
            "digest": f"MD5={b64(md5)}, SHA-256={b64(sha)}",
            "content-digest": f"sha-256=:{b64(sha)}:",
        }

    body = f"the key is {SECRET}".encode()
    server.reply(Reply(body=body, headers=of(body)))
    _, replayed = both(lambda: send(server.url))
    assert SECRET.encode() not in replayed.body
    assert of(replayed.body).items() <= replayed.headers.items()


def test_a_checksum_fits_a_body_with_a_volatile_value_of_this_run(send, server, both):
    server.respond = lambda request: Reply(
        body=request.body, headers={"x-checksum-crc32": crc32(request.body)}
    )
    live, replayed = both(lambda: send(server.url, {"job": str(uuid.uuid4())}), volatile=["$.job"])
    assert replayed.body != live.body
    assert replayed.headers["x-checksum-crc32"] == crc32(replayed.body)


@pytest.mark.parametrize(("name", "check"), [("crc32c", "e3069283"), ("crc64nvme", "ae8b14860a799888")])
def test_a_crc_gives_its_standard_check_value(name, check):
    header, digest = f"x-amz-checksum-{name}", bytes.fromhex(check)
    of_nothing = b64(bytes(len(digest)))
    assert checksums.refitted([(header, of_nothing)], b"", b"123456789") == [(header, b64(digest))]


def test_a_checksum_that_was_wrong_stays_wrong(server, both, download):
    server.reply(Reply(body=SECRET.encode(), headers={"x-amz-checksum-crc32": crc32(b"other")}))

    def refused():
        with pytest.raises(FlexibleChecksumError):
            download()

    both(refused)


@pytest.mark.parametrize("level", [1, 6, 9])
def test_an_object_that_is_stored_gzipped_comes_back_byte_for_byte(server, both, download, path, level):
    with gzip.GzipFile("rows.txt", "wb", level, packed := io.BytesIO()) as file:
        file.write(b"".join(b"row %d\n" % (n * n) for n in range(500)))
    body = packed.getvalue()
    server.reply(Reply(body=body, headers={"content-encoding": "gzip", "x-amz-checksum-crc32": crc32(body)}))
    assert both(download) == (body, body)
    assert "row 144" in path.read_text()


def test_a_gzipped_object_is_scrubbed_and_passes_its_checksum(server, both, download):
    body = gzip.compress(f"key {SECRET}".encode())
    server.reply(Reply(body=body, headers={"content-encoding": "gzip", "x-amz-checksum-crc32": crc32(body)}))
    assert re.fullmatch(rb"key REDACTED-\w+", gzip.decompress(both(download)[1]))


def test_a_part_of_a_gzipped_object_replays(server, both, download):
    part = gzip.compress(b"rows " * 99)[5:20]
    headers = {"content-encoding": "gzip", "content-range": "bytes 5-19/40"}
    server.reply(Reply(body=part, status=206, headers=headers))
    assert both(lambda: download(Range="bytes=5-19")) == (part, part)


def test_each_frame_of_a_gzipped_stream_can_be_decoded_as_it_comes(server, both):
    frames = [delta("a"), delta("b"), DONE]
    server.reply(sse_reply(gzip.compress(b"".join(frames)), headers={"content-encoding": "gzip"}))

    def raw():
        with httpx2.stream("POST", server.chat_url, json=chat(stream=True)) as response:
            return list(map(zlib.decompressobj(31).decompress, response.iter_raw()))

    assert both(raw)[1] == frames


def test_a_client_that_no_longer_asks_for_a_coding_does_not_get_it(send, server, record, replay):
    server.reply(
        Reply(body=brotli.compress(b"text"), headers={"content-encoding": "br", "vary": "Accept-Encoding"})
    )
    with record(**EVERYWHERE):
        send(server.url, headers={"accept-encoding": "gzip, br"})
    with replay(**EVERYWHERE):
        replayed = send(server.url, headers={"accept-encoding": "gzip"})
    assert (replayed.body, replayed.headers.get("content-encoding")) == (b"text", None)


def test_an_llm_sdk_is_spared_the_encoding(server, both):
    body = gzip.compress(json.dumps(completion("Paris")).encode())
    server.reply(Reply(body=body, headers={"content-type": "application/json", "content-encoding": "gzip"}))
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as sdk:
        _, replayed = both(lambda: sdk.chat.completions.with_raw_response.create(**chat()))
    assert replayed.parse().choices[0].message.content == "Paris"
    assert "content-encoding" not in replayed.headers
