"""The calls in other recorders' files: vcrpy's of each age, its common serializers, cassetter and HAR.

Headers in these files cannot be trusted. They are filtered, replaced by placeholders, or describe a
body as it was before the recorder decoded it. So the body decides wherever it can.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

from cuemark.llm.calls import LOGGED
from cuemark.llm.endpoints import resolve
from cuemark.llm.keys.keys import is_streamed
from cuemark.storage.importers.size_limit import GZIP, Allowance
from cuemark.wire import framing, jsonio
from cuemark.wire.messages import Request, Response, fold_headers

# What reading a call raises when it has another shape.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

_MEDIA_TYPE = re.compile(r"\s*[\w.+-]+/[\w.+-]+\s*(;|$)")
_MEDIA_TYPES = framing.MEDIA_TYPES | {"whole": "application/json", "array": "application/json"}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)
_UNSENDABLE = re.compile(r"[^\t\x20-\x7e\x80-\xff]+")
_BOUNDARY = re.compile(rb"--([\w'()+,./:=?-]{1,70})\r\n(?i:content-)")
_FORM = "application/x-www-form-urlencoded"


class Chunks(list[Any]):
    """A body that was sent from an iterator."""


@dataclass(frozen=True, slots=True)
class ImportedCall:
    """A call as the file has it, secrets included. Both bodies are decoded."""

    request: Request
    response: Response
    recorded_at: str | None
    was_parsed: bool  # the request's body was stored as data, not as the text that was sent


def interactions(document: Any) -> list[Any] | None:
    """The calls in a parsed file, each for `exchange`. None if the file is of no known kind."""
    if type(document) is list:  # vcrpy before 1.0
        return (
            document if jsonio.dig(document, 0, "response") and jsonio.dig(document, 0, "request") else None
        )
    if type(document) is not dict:
        return None
    requests, responses = document.get("requests"), document.get("responses")
    if type(requests) is list and type(responses) is list:  # LangChain
        if len(requests) != len(responses):
            raise ValueError(f"it has {len(requests)} requests and {len(responses)} responses")
        return [{"request": one, "response": other} for one, other in zip(requests, responses, strict=True)]
    found = document.get("interactions", jsonio.dig(document, "log", "entries"))
    if type(found) is not list:
        return None
    has_calls = any(call.keys() & {"request", "response"} for call in jsonio.objects(found))
    return found if has_calls or not found else None


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise TypeError("a header is not text")
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _pairs(raw: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(raw, dict):
        yield from raw.items()
        return
    for item in raw or ():
        if isinstance(item, dict):  # HAR
            yield item["name"], item["value"]
        else:  # vcrpy before 1.0 kept whole lines of responses
            yield item.partition(":")[::2] if isinstance(item, str) else item


def _headers(raw: Any) -> list[tuple[str, str]]:
    """HTTP/2's pseudo-headers are left out, and so is whatever could not be sent in a header."""
    return [
        (name, _UNSENDABLE.sub(" ", _text(value)).strip())
        for given, values in _pairs(raw)
        if _TOKEN.fullmatch(name := _text(given).lower())
        for value in (values if isinstance(values, list | tuple) else (values,))
        if value is not None
    ]


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, Chunks):
        return b"".join(map(_bytes, value))
    if value is None or isinstance(value, bytes | bytearray | memoryview):
        return bytes(value or b"")
    return jsonio.dump(value)


def _har_body(content: dict[str, Any]) -> Any:
    text = content.get("text")
    if text and content.get("encoding") == "base64":
        # Polly.js keeps a list of chunks.
        return Chunks(map(base64.b64decode, jsonio.parse(text.encode()) if text[0] == "[" else [text]))
    return text or urlencode([(pair["name"], pair.get("value", "")) for pair in content.get("params") or ()])


def _typed_body(body: Any) -> Any:
    """cassetter's `{type, content}`."""
    if type(body) is not dict or not body.keys() <= {"type", "body_type", "content"}:
        return body
    kind, content = body.get("type", body.get("body_type")), body.get("content")
    if kind == "binary" and isinstance(content, str):
        return bytes.fromhex(content)
    return jsonio.dump(content) if kind == "json" and not isinstance(content, dict | list) else content


def _decoded(body: bytes, headers: dict[str, str], allowance: Allowance) -> bytes:
    codings = headers.get("content-encoding", "").lower().split(",")
    for coding in reversed(codings[-3:]):
        body = allowance.decoded(body, coding.strip())
    media = headers.get("content-type", "")
    if body.startswith(GZIP) and ("json" in media or "text/" in media or not _MEDIA_TYPE.match(media)):
        return allowance.gunzip(body)  # the header that said so was filtered
    return body


def _url(part: dict[str, Any]) -> str:
    url = part.get("uri") or part.get("url") or "{protocol}://{host}:{port}{path}".format_map(part)
    if not re.match(r"(?i)(http|ws)s?://[^/]", url):
        raise ValueError("its URL is not an HTTP URL")
    return str(url.encode().decode().strip())


def _request(part: dict[str, Any], typed: bool, allowance: Allowance) -> tuple[Request, bool]:
    headers = fold_headers(_headers(part.get("headers")))
    media = headers.get("content-type", "")
    stored = _har_body(part["postData"]) if "postData" in part else part.get("parsed_body", part.get("body"))
    stored = _typed_body(stored) if typed and "parsed_body" not in part else stored
    if type(stored) is dict and media.startswith(_FORM):  # aiohttp's `data`
        stored = urlencode(stored, doseq=True)
    body = _decoded(_bytes(stored), headers, allowance)
    headers.pop("content-encoding", None)
    if (opening := _BOUNDARY.match(body)) and opening[1].decode() not in media:
        headers["content-type"] = f'multipart/form-data; boundary="{opening[1].decode()}"'
    elif not _MEDIA_TYPE.match(media):
        headers.pop("content-type", None)
        if body.startswith((b"{", b"[")):
            headers["content-type"] = _MEDIA_TYPES["whole"]
    if not _TOKEN.fullmatch(part["method"]):
        raise ValueError("its method is not an HTTP method")
    return Request(part["method"].upper(), _url(part), headers, body), type(stored) in (dict, list)


def _stored_answer(part: dict[str, Any]) -> Any:
    if "parsed_body" in part:
        return part["parsed_body"]
    if "body" not in part:  # HAR, and vcrpy's httpx stub before version 6
        content = part["content"]
        return _har_body(content) if type(content) is dict else content
    body = part["body"]
    return body.get("string") if type(body) is dict and body.keys() <= {"string"} else _typed_body(body)


def _response(part: dict[str, Any], request: Request, allowance: Allowance) -> Response:
    given = part["status_code"] if "status_code" in part else part["status"]
    status = int(given["code"] if type(given) is dict else given)
    if status == 0:  # HAR's mark of a call that got no answer
        return Response(0, ending="unreachable")
    if not 100 <= status <= 999:
        raise ValueError("its status is not an HTTP status")
    headers = _headers(part.get("headers"))
    named = dict(headers)
    body = _decoded(_bytes(_stored_answer(part)), named, allowance)
    media = named.get("content-type", "") if _MEDIA_TYPE.match(named.get("content-type", "")) else ""
    streamed = is_streamed(resolve(request.url), request.json) and status < 300
    kind = framing.detect(media, body, streamed=streamed)
    if not media:
        headers = [pair for pair in headers if pair[0] != "content-type"]
        headers += [("content-type", _MEDIA_TYPES[kind])] if body and kind in _MEDIA_TYPES else []
    return Response(status, headers, framing.split(body, kind), kind)


def recorded_at(call: dict[str, Any], response: Response) -> str | None:
    with suppress(*MALFORMED):
        given = call.get("recorded_at") or call.get("startedDateTime")
        when = datetime.fromisoformat(given) if given else parsedate_to_datetime(response.header("date"))
        return when.replace(tzinfo=when.tzinfo or UTC).isoformat()
    return None


def exchange(call: Any, allowance: Allowance) -> ImportedCall:
    """Raises one of `MALFORMED` if `call` has another shape."""
    # Under vcrpy, whose status is a mapping, a body of `{type, content}` is JSON that aiohttp sent.
    typed = type(call["response"].get("status")) is int
    request, was_parsed = _request(call["request"], typed, allowance)
    if "startedDateTime" in call:  # HAR, whose times and counts are those of real traffic
        request = replace(request, headers={**request.headers, LOGGED: "whole"})
    response = _response(call["response"], request, allowance)
    return ImportedCall(request, response, recorded_at(call, response), was_parsed)


def of_vcrpy(request: Any, response: Any, allowance: Allowance) -> ImportedCall:
    """`exchange` for a request and a response as vcrpy holds them in memory."""
    body = request.body
    body = body.read() if hasattr(body, "read") else Chunks(body) if hasattr(body, "__next__") else body
    parts = {"method": request.method, "uri": request.uri, "headers": dict(request.headers), "body": body}
    return exchange({"request": parts, "response": response}, allowance)
