"""Compressed and multipart request bodies, whose bytes differ each time for the same content."""

from __future__ import annotations

import hashlib
from typing import Any

from cuemark.wire import codings, jsonio
from cuemark.wire.messages import Request

_MAX_TEXT_BYTES = 256 * 1024


def steady(request: Request) -> Request:
    """`request` without compression, and with a multipart form as a JSON object of its parts."""
    headers = request.headers
    multipart = headers.get("content-type", "").startswith("multipart/")
    if not multipart and "content-encoding" not in headers:
        return request
    headers = dict(headers)
    try:
        body = codings.decoder(headers.pop("content-encoding", ""))(request.body)
        if multipart:
            body = jsonio.dump(_form(headers["content-type"], body))
            headers["content-type"] = headers["content-type"].partition(";")[0]
    except ValueError:  # not what its headers claim, so its bytes are all there is to go by
        return request
    return Request(request.method, request.url, headers, body)


def _content(data: bytes) -> Any:
    text = data.decode(errors="ignore") if len(data) <= _MAX_TEXT_BYTES else ""
    if text.encode() == data:
        return text
    return {"sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}


def _form(content_type: str, body: bytes) -> dict[str, Any]:
    from python_multipart.multipart import MultipartParser, parse_options_header

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise ValueError("no boundary")
    parts: list[tuple[bytearray, bytearray]] = []
    ended = []
    MultipartParser(
        boundary,
        {
            "on_part_begin": lambda: parts.append((bytearray(), bytearray())),
            "on_header_field": lambda data, start, end: parts[-1][0].extend(data[start:end].lower() + b":"),
            "on_header_value": lambda data, start, end: parts[-1][0].extend(data[start:end]),
            "on_header_end": lambda: parts[-1][0].extend(b"\n"),
            "on_part_data": lambda data, start, end: parts[-1][1].extend(data[start:end]),
            "on_end": lambda: ended.append(True),
        },
    ).write(body)
    if not ended:
        raise ValueError("no closing boundary")
    form: dict[str, list[Any]] = {}
    for head, data in parts:
        headers = dict(line.split(":", 1) for line in head.decode("latin-1").split("\n") if ":" in line)
        options = parse_options_header(headers.pop("content-disposition", ""))[1]
        value = _content(bytes(data))
        if b"filename" in options:
            value = {"filename": options[b"filename"].decode(errors="replace"), **headers, "content": value}
        form.setdefault(options.get(b"name", b"").decode(errors="replace"), []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in form.items()}
