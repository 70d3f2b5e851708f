"""Which connections of Python code go to the proxy, and how their requests are addressed to it.

A connection is taken when it writes a request that a cassette may want, so databases and the test's own
servers are left alone. One that a replay could not or must not make is taken from the start. The proxy
reads it without TLS, and verifies the real server with the app's own context.
"""

from __future__ import annotations

import _socket
import base64
import os
import re
import socket
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, urlsplit
from weakref import WeakKeyDictionary

from cuemark.engine import own_servers, routing
from cuemark.engine.decisions import THE_TEST, Decider
from cuemark.engine.session import Session
from cuemark.errors import CassetteMiss
from cuemark.intercept import ownership
from cuemark.intercept.outside import let_through
from cuemark.providers.endpoints import is_loopback
from cuemark.wire import text
from cuemark.wire.headers import from_lines, host_and_port
from cuemark.wire.messages import Request

if TYPE_CHECKING:
    import ssl

# The request line, and the whole header lines that were written with it.
HEAD = re.compile(
    rb"(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS|CONNECT|PRI) (\S{1,8192}) (HTTP/[12]\.[01]\r\n)"
    rb"((?:[^\r\n]+\r\n)*)"
)
_SERVER = "server"  # begins the sender of a call that one of the app's servers makes through the proxy
_LOGIN = re.compile(rb"^proxy-authorization: *basic +(\S+)\r\n", re.I | re.M)
_PYTHONS, _OURS = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__))

_is_wanted: ContextVar[bool] = ContextVar("cuemark.is_wanted", default=False)
dialled: set[tuple[str, int]] = set()  # the names and ports that the app has connected to
_recorded: WeakKeyDictionary[Session, set[tuple[str, int]]] = WeakKeyDictionary()


def _caller() -> str:
    """The line to name in the message: the innermost that is neither ours nor Python's own."""
    for frame, line in traceback.walk_stack(None):
        path = frame.f_code.co_filename
        if not path.startswith(_OURS) and ("-packages" in path or not path.startswith(_PYTHONS)):
            return f" from {path}:{line}"
    return ""


def refusal(host: str, port: object, problem: str) -> BaseException:
    message = (
        f"A connection to {text.one_line(host)}:{port}{_caller()} was stopped. It cannot be recorded or "
        f"replayed: {problem}.\nUse a supported client, or let it through with exclude_hosts=[{host!r}]."
    )
    return sessions[0].miss(message) if (sessions := ownership.innermost()) else CassetteMiss(message)


@contextmanager
def about_to_send(method: str, url: str) -> Iterator[None]:
    """A connection that is made inside is for this request, whatever its port."""
    decider = ownership.cassette()
    token = _is_wanted.set(bool(decider and decider.needs_body(Request(method, url, {}))))
    try:
        yield
    finally:
        _is_wanted.reset(token)


def _is_listening(host: str, port: int) -> bool:
    with suppress(OSError):
        for family, kind, _, _, address in _socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM):
            with suppress(OSError), closing(_socket.socket(family, kind)) as probe:
                probe.connect(address)
                return True
    return False


def recorded_at(session: Session) -> set[tuple[str, int]]:
    """The hosts and ports that the cassette has calls to."""
    if session not in _recorded:
        recordings = session.file.own() if session.file else ()
        urls = {urlsplit(one.request.url) for one in recordings if one.request}
        _recorded[session] = {
            (_any_loopback(url.hostname or ""), url.port or (443 if url.scheme == "https" else 80))
            for url in urls
            if url.scheme in ("http", "https")
        }
    return _recorded[session]


def _any_loopback(host: str) -> str:
    return "localhost" if is_loopback(host) else host


def _answers_at(decider: Decider, host: str, port: int) -> bool:
    is_web = port in (80, 443) and not is_loopback(host)
    if not isinstance(decider, Session):  # this is a child process
        return _is_wanted.get() or (
            is_web and decider.needs_body(Request("GET", f"//{host_and_port(host, port, 'http')}", {}))
        )
    if routing.chosen(host, port, decider.options) == "pass":
        return False
    # An address may be that of an excluded name. Its request is still checked as it is written.
    may_be_excluded = decider.options.exclude_hosts and (":" in host or host[-1:].isdigit())
    if decider.is_offline and (_is_wanted.get() or (is_web and not may_be_excluded)):
        return True
    return (_any_loopback(host), port) in recorded_at(decider)


def is_taken_at_once(host: Any, port: Any) -> bool:
    if not isinstance(host, str) or not str(port).isdigit():
        return False
    dialled.add((name := host.lower(), int(port)))
    if not (decider := ownership.cassette()) or not _answers_at(decider, name, int(port)):
        return False
    return not is_loopback(name) or not _is_listening(name, int(port))


def _is_passed_along(request: Request, decider: Decider) -> bool:
    """Whether a proxy that runs in this process is forwarding a call that is being recorded already."""
    if ownership.caller().serves is None or not isinstance(decider, Session):
        return False
    headers = request.headers
    seen = (headers.get("host"), urlsplit(request.url).path, headers.get("content-length", "0"))
    for call in (recorder.call for recorder in decider.under_way):
        url, agent = urlsplit(call.request.url), call.request.headers.get("user-agent")
        is_same = seen == (url.netloc, url.path, str(len(call.request.body)))
        if is_same and agent in (None, headers.get("user-agent")) and _SERVER not in call.context.sender:
            return True
    return False


def named_in(head: re.Match[bytes]) -> SplitResult:
    return urlsplit("//" + from_lines(head[4]).get("host", ""))


@dataclass
class Destination:
    """Where a connection was meant to go."""

    host: str
    port: int
    context: ssl.SSLContext | None = None
    server_name: str | None = None
    proxy: str = ""  # the app's own, once it has asked that for a tunnel
    has_request: bool = False

    def url(self, head: re.Match[bytes]) -> str:
        target, scheme = head[2].decode("latin-1"), "https" if self.context else "http"
        if head[1] == b"CONNECT":
            return f"https://{target}/"
        if "://" in target.partition("?")[0][:8]:
            return target
        host = self.server_name or named_in(head).hostname or self.host
        # A server on loopback is often sent a made-up name.
        is_made_up = is_loopback(self.host) and (host, self.port) not in dialled
        if is_loopback(host) or is_made_up:
            host = self.host
        return f"{scheme}://{host_and_port(host, self.port, scheme)}/{target.removeprefix('/')}"

    def is_wanted(self, head: re.Match[bytes], *, obstacle: str = "") -> bool:
        """Whether this request is to go to the proxy. If it should but cannot, that is a miss."""
        __tracebackhide__ = True
        if self.port in own_servers.proxies and is_loopback(self.host):
            return False
        headers = from_lines(head[4])
        headers.pop("content-type", None)  # or any JSON for the test's own server would be taken
        try:
            request = Request(head[1].decode(), self.url(head), headers)
            parts = urlsplit(request.url)
            host, port = parts.hostname or "", parts.port or self.port
        except ValueError:
            return False
        if not (decider := ownership.cassette()):
            if outside := ownership.current():
                let_through(outside, request, THE_TEST)
            return False
        if head[1] == b"CONNECT":  # its path is not known yet
            request = Request("POST", request.url, {"content-type": "application/json"})
        if not decider.needs_body(request) or _is_passed_along(request, decider):
            return False
        if head[1] == b"PRI":
            obstacle = "its client speaks HTTP/2 by itself"
        elif headers.get("upgrade", "").lower() == "websocket":
            obstacle = "cuemark does not know its WebSocket client"
        if obstacle:
            raise refusal(host, port, obstacle)
        return True

    def addressed(self, data: Any) -> tuple[bytes, int]:
        """What to send to the proxy in place of the start of `data`, and how long that start is."""
        __tracebackhide__ = True
        from cuemark.native import tokens

        if not (head := HEAD.match(data)) or head[1] == b"PRI":
            if self.has_request or not data:
                return b"", 0
            raise refusal(self.host, self.port, "it does not begin with HTTP/1.1 that cuemark can read")
        url, proxy = self.url(head), self.proxy
        if not head[2].startswith((b"/", b"*")):
            login = _LOGIN.search(head[4])
            user = quote(base64.b64decode(login[1]), safe=":") + "@" if login else ""
            place = host_and_port(self.host, self.port, "http")
            proxy = f"{'https' if self.context else 'http'}://{user}{place}"
        if is_tunnel := head[1] == b"CONNECT":
            parts = urlsplit(url)
            self.host, self.port, self.proxy = parts.hostname or "", parts.port or 443, proxy
        self.has_request = not is_tunnel
        way = tokens.network(proxy, context=self.context)
        prefix = "" if ownership.caller().serves is None else _SERVER
        token = base64.b64encode(f"{tokens.token(way, prefix)}:".encode())
        line = b" ".join([head[1], head[2] if is_tunnel else url.encode("latin-1"), head[3]])
        return line + b"Proxy-Authorization: Basic %s\r\n" % token + _LOGIN.sub(b"", head[4]), head.end()
