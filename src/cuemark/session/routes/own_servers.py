"""The app's own servers, which run in a replay too. Only their calls to a provider are recorded.

A server is the app's own if it was started in this process while a cassette was open, or if it makes a
captured call while it answers. Such a call is stored with the route of the request that led to it, by
which a replay knows the server again whatever its port.
"""

from __future__ import annotations

import socket
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from cuemark.llm.calls import Call
from cuemark.llm.endpoints import Endpoint, resolve
from cuemark.matching.recordings import Recordings
from cuemark.session.decisions import ANY_PORT
from cuemark.session.record.answered import AnsweredCall
from cuemark.session.record.recorder import Recorder
from cuemark.session.routes import routing
from cuemark.wire.messages import Recording, Request

if TYPE_CHECKING:
    import asyncio

# By port, what began to listen while a cassette was open.
started: WeakValueDictionary[int, socket.socket | asyncio.Server] = WeakValueDictionary()
proxies: WeakValueDictionary[int, socket.socket] = WeakValueDictionary()  # our own


def _is_listening(listener: socket.socket | asyncio.Server | None) -> bool:
    """A socket that was bound only to find a free port has been closed."""
    if listener is None:
        return False
    return listener.fileno() >= 0 if hasattr(listener, "fileno") else listener.is_serving()


def _route(call: Call) -> str:
    return f"{call.request.method} {call.endpoint.path}"


class OwnServers:
    def __init__(self, recordings: Recordings) -> None:
        self.ports: set[int | None] = set()  # those found so far
        self._recordings = recordings
        self._routes: dict[int | None, str] = {}  # the first that each was asked for
        self._served: set[Call] = set()  # the calls that servers have made
        self._stored: list[Recording] | None = None  # empty if none was made through a server

    def _is_provider(self, endpoint: Endpoint) -> bool:
        """Whether the user has named it as one, in `providers` or `include_hosts`."""
        options = self._recordings.options
        return endpoint.known or routing.chosen(endpoint.host, endpoint.port, options) == "capture"

    def has(self, endpoint: Endpoint) -> bool:
        """Whether it is a server of the app's, or our proxy."""
        if not endpoint.loopback or endpoint.port in self.ports:
            return endpoint.loopback
        port = endpoint.port or 80
        if proxies and _is_listening(proxies.get(port)):
            return True
        return _is_listening(started.get(port)) and not self._is_provider(endpoint)

    def is_recorded(self, url: str) -> bool:
        """Whether the cassette has a call to this port of loopback, which is then not the app's own."""
        file, endpoint = self._recordings.file, resolve(url)
        if not file or not endpoint.loopback or self.has(endpoint):
            return False
        held = (resolve(one.request.url) for one in file.own() if one.request)
        return any(one.loopback and one.port == endpoint.port for one in held)

    def forwards(self, request: Request, under_way: Iterable[Recorder]) -> bool:
        """Whether a server that sends `request` is a proxy, which passes on a call that is being recorded."""
        calls = (recorder.call for recorder in under_way if recorder.call not in self._served)
        begun = request.body  # the rest of it may follow in a later write
        return any(call.request.url == request.url and call.request.body.startswith(begun) for call in calls)

    def recognise(self, call: Call) -> bool:
        """Whether the cassette says that `call` goes to the app's server, and not to a local model."""
        if self._stored is None:
            file = self._recordings.file
            self._stored = file.own() if file and any(context.via for context in file.contexts()) else []
        if not self._stored or self._is_provider(call.endpoint):
            return False
        for recording in self._stored:
            if (request := recording.request) and (endpoint := resolve(request.url)).loopback:
                is_direct = not recording.context.via and endpoint.path == call.endpoint.path
                if is_direct or endpoint.port == call.endpoint.port:
                    return False
        if not any(recording.context.via == _route(call) for recording in self._stored):
            return False
        self._found(call)
        return True

    def _found(self, call: Call) -> None:
        self.ports.add(call.endpoint.port)
        self._routes[call.endpoint.port] = self._routes[ANY_PORT] = _route(call)

    def adopt(self, call: Call, port: int, uses: Sequence[AnsweredCall]) -> list[AnsweredCall]:
        """`call` is made by the server on `port`. Returns the uses that turn out to be calls to that."""
        sent: list[AnsweredCall] = []
        for use in reversed(uses if port not in self.ports else []):
            to = use.call.endpoint
            is_waiting = use.recorder and use.call.response.end_ms is None and use.call not in self._served
            if is_waiting and to.loopback and port in (to.port, ANY_PORT) and to.port != call.endpoint.port:
                if not self._is_provider(to):
                    sent = [
                        one
                        for one in uses
                        if one.call.endpoint.loopback and one.call.endpoint.port == to.port
                    ]
                    self._found(sent[0].call)
                break
        call.context = replace(call.context, via=self._routes.get(port, ""))
        self._served.add(call)
        return sent
