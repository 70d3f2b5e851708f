"""A suite's `before_record_request` and `before_record_response`, run on copies of our calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import responses
from typing import Any

from cuemark.errors import CassetteError
from cuemark.plugin.vcr.options import PLAIN_HEADER
from cuemark.plugin.vcr.view import VcrHeaders, VcrRequest
from cuemark.secrets import names
from cuemark.wire import checksums, framing
from cuemark.wire.messages import Request, Response
from cuemark.wire.protocols import grpc


@contextmanager
def _running(option: str) -> Iterator[None]:
    try:
        yield
    except CassetteError:
        raise
    except Exception as error:  # its message may quote what the hook was to hide
        raise CassetteError(f"The call is not saved: {option} raised {type(error).__name__}.") from None


def _through(hooks: Any, value: Any) -> Any:
    for hook in hooks if isinstance(hooks, Iterable) else [hooks]:
        if not (value := hook(value)):
            raise CassetteError(
                "The call is not saved: a before_record hook leaves it out. Name its host in `exclude_hosts`."
            )
    return value


def _bytes(body: Any) -> bytes:
    return body.encode() if isinstance(body, str) else bytes(body or b"")


def _pairs(headers: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name.lower(), one.decode("latin-1") if isinstance(one, bytes) else str(one))
        for name, value in headers.items()
        for one in (value if isinstance(value, list | tuple) else [value])
    ]


def _stays(name: str) -> bool:
    """Headers that no hook may change. A credential is never stored, but we look for its value elsewhere."""
    return bool(PLAIN_HEADER.fullmatch(name)) or (names.is_secret_header(name) and name != "cookie")


def _is_http(request: Request) -> bool:
    """The hooks were written for vcrpy, which sees neither WebSockets nor gRPC."""
    return request.url.startswith("http") and "upgrade" not in request.headers and not grpc.is_call(request)


@dataclass(frozen=True, slots=True)
class RecordHooks:
    """Each is a function or a list of them. Plain headers stay, since a replay needs them."""

    on_request: Any
    on_response: Any
    has_unknown: bool  # one that we cannot run

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> RecordHooks | None:
        on_request = given.get("before_record_request") or given.get("before_record")
        hooks = on_request, given.get("before_record_response"), bool(given.get("before_save_interaction"))
        return cls(*hooks) if any(hooks) else None

    def request(self, sent: Request) -> Request:
        if self.has_unknown:
            raise CassetteError(
                "The call is not saved: before_save_interaction is not run, and may hide a secret. "
                "Use before_record_request, before_record_response or `redact` in its place."
            )
        if not self.on_request or not _is_http(sent):
            return sent
        with _running("before_record_request"):
            copy = VcrRequest(sent.method, sent.url, sent.body or None, VcrHeaders(dict(sent.headers)))
            left = _through(self.on_request, copy)
            headers, body = dict(_pairs(left.headers)), _bytes(left.body)
        if sent.body and not body:
            raise CassetteError(
                "The call is not saved: before_record_request removes its whole body, so any prompt would "
                "match it. Hide only the secret parts."
            )
        headers = {
            name: value if _stays(name) else headers[name]
            for name, value in sent.headers.items()
            if _stays(name) or name in headers
        }
        kept = Request(sent.method, left.uri, headers, body)
        return sent if kept == sent else kept

    def _left_of(self, live: Response, *, is_titled: bool) -> tuple[list[tuple[str, str]], bytes]:
        headers = VcrHeaders({})
        for name, value in live.headers:
            if name != "content-encoding":  # the body is decoded
                headers.setdefault(name.title() if is_titled else name, []).append(value)
        status = {"code": live.status, "message": responses.get(live.status, "")}
        with _running("before_record_response"):
            left = _through(
                self.on_response, {"status": status, "headers": headers, "body": {"string": live.body}}
            )
            return _pairs(left["headers"]), _bytes(left["body"]["string"])

    def response(self, sent: Request, live: Response) -> Response:
        if not self.on_response or not live.status or live.turn or not _is_http(sent):
            return live
        left, body = self._left_of(live, is_titled=False)
        # We do not know how the server spelled a name, and a hook may compare it with `Set-Cookie`.
        titled = self._left_of(live, is_titled=True)[0]
        unchanged = set(live.headers) & set(left) & set(titled)
        replaced = {name: value for name, value in left + titled if (name, value) not in live.headers}
        headers = [
            (name, value if is_kept else replaced[name])
            for name, value in live.headers
            if (is_kept := (name, value) in unchanged or PLAIN_HEADER.fullmatch(name)) or name in replaced
        ]
        if body == live.body:
            return replace(live, headers=headers)
        chunks = [body] if live.framing == "raw" else framing.split(body, live.framing)
        return replace(
            live,
            headers=checksums.refitted(headers, live.body, body),
            chunks=chunks,
            offsets_ms=live.offsets_ms if len(chunks) == len(live.chunks) else None,
        )
