"""Real providers' traffic, served from loopback in odd-sized chunks."""

import json
from dataclasses import astuple
from itertools import cycle
from urllib.parse import urlsplit

from clients import CLIENTS
from scripted import Reply

import cuemark

TRANSPORT = {
    "content-length",
    "transfer-encoding",
    "connection",
    "host",
    "accept-encoding",
    "content-encoding",
    "expect",
}


def cut(body, sizes):
    at = 0
    while at < len(body):
        size = next(sizes) * (1 + len(body) // 20_000)
        yield body[at : at + size]
        at += size


def plain(headers):
    return {name: value for name, value in headers.items() if name not in TRANSPORT and name[0] != ":"}


def test_every_call_records_and_replays_byte_for_byte_with_the_right_usage(
    corpus, corpus_reader, server, tmp_path
):
    sizes, clients, count = cycle([1, 7, 61, 2, 509, 13, 4093]), cycle(CLIENTS), 0
    for number, file in enumerate(json.loads((corpus / "manifest.json").read_text())):
        exchanges, client = corpus_reader.read(corpus / file["file"]), next(clients)
        for exchange in exchanges:
            steps = list(cut(exchange.response_body, sizes))
            server.reply(Reply(steps, status=exchange.status, headers=plain(exchange.response_headers)))
        for mode in ("all", "none"):
            with cuemark.use_cassette(
                tmp_path / f"{number}.json", record=mode, include_hosts="127.0.0.1"
            ) as cassette:
                for exchange in exchanges:
                    url = (
                        urlsplit(exchange.url)
                        ._replace(scheme="http", netloc=urlsplit(server.url).netloc)
                        .geturl()
                    )
                    headers = plain(exchange.request_headers)
                    result = client.send(
                        url, exchange.request_body or None, method=exchange.method, headers=headers
                    )
                    if mode == "none" and (exchange.status, exchange.response_body) != (
                        result.status,
                        result.body,
                    ):
                        raise AssertionError(f"{file['file']} replayed differently")
        for call, listed in zip(cassette.calls, file["calls"], strict=True):
            if file["file"].endswith("builtin_code_execution_stream.yaml"):
                listed["input_tokens"] += 901  # the manifest leaves out `toolUsePromptTokenCount`
            wanted = tuple(
                listed.get(name) for name in ("input_tokens", "output_tokens", "cache_read", "cache_write")
            )
            assert (astuple(call.usage), call.endpoint.api.name, call.replayed) == (
                wanted,
                listed["api"],
                True,
            ), file["file"]
            count += 1
    assert count == len(server.requests) == 240
