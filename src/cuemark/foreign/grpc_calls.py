"""The gRPC calls in cassetter's files.

They have each message's bytes, but name neither the host, the types nor the kind of call. A stream is told
by the length before each message: its first byte is 0, which starts no protobuf message.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from cuemark.foreign.allowance import VALUE_BYTES, Allowance
from cuemark.foreign.dialects import Exchange, recorded_at
from cuemark.wire import grpc, protobuf
from cuemark.wire.messages import Request, Response, fold_headers

_XAI = "/xai_api."


def _messages(part: dict[str, Any], allowance: Allowance) -> tuple[list[bytes], bool]:
    """The messages in a request or a response, and whether they are a stream."""
    data = bytes.fromhex((part.get("body") or {}).get("content") or "")
    if not data.startswith(b"\0"):
        return [data], False
    found, at = [], 0
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        if at > len(data):
            raise ValueError("its stream of messages is cut short")
        allowance.spend(VALUE_BYTES, "messages expand")
        found.append(data[start:at])
    return found, True


def _metadata(part: dict[str, Any]) -> list[tuple[str, str]]:
    """Binary values are in base64 already."""
    return [(name, str(value)) for name, values in (part.get("metadata") or {}).items() for value in values]


def _response(part: dict[str, Any], texts: list[bytes], is_stream: bool) -> Response:
    code = list(grpc.HTTP_STATUSES)[int(part["status_code"])]
    status = grpc.OK if code == "OK" else grpc.Status(code, str(part.get("status_message", "")))
    headers = [("content-type", grpc.MANY if is_stream else grpc.ONE), *_metadata(part)]
    return Response(
        200 if texts else grpc.HTTP_STATUSES[code],
        [*headers, *grpc.closing_headers(status, ())],
        [text + b"\n" * is_stream for text in texts],
        "ndjson" if is_stream else "whole",
    )


def _turns(head: Request, texts: list[bytes], last: Response) -> list[tuple[Request, Response]]:
    """cassetter sends all of a two-way stream before it reads."""
    return [
        (
            replace(head, headers={**head.headers, grpc.TURN: str(number)}, body=body),
            last if number > len(texts) else Response(200, [(grpc.NEXT_TURN, str(number + 1))]),
        )
        for number, body in enumerate([b"", *texts, b""])
    ]


def exchanges(call: Any, allowance: Allowance) -> list[Exchange]:
    """Raises one of `MALFORMED` if `call` has another shape."""
    method = "/" + call["request"]["method"].lstrip("/")
    if method.startswith(_XAI):
        with suppress(ImportError):  # it describes the messages
            import_module("xai_sdk.proto")
    takes, gives = protobuf.classes_of_method(method)
    sent, sends_many = _messages(call["request"], allowance)
    got, gets_many = _messages(call["response"], allowance)
    texts = [protobuf.to_json(data, takes) for data in sent]
    response = _response(
        call["response"], [protobuf.to_json(data, gives) for data in got if data or gets_many], gets_many
    )
    headers = fold_headers(_metadata(call["request"])) | {"content-type": grpc.ONE}
    head = Request("POST", f"https://{grpc.UNKNOWN_HOST}{method}", headers)
    if sends_many and gets_many:
        pairs = _turns(head, texts, response)
    else:
        pairs = [(replace(head, body=grpc.joined(texts) if sends_many else texts[0]), response)]
    return [Exchange(request, answer, recorded_at(call, answer), False) for request, answer in pairs]
