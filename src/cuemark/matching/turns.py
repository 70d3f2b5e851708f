"""Finding the recorded turns that a WebSocket's messages agree with so far.

The server speaks before a turn's request is whole, so its key cannot find it. The handshake and each
message are compared one by one: as they are, or else by the key that each would have alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cuemark.llm import socket_messages
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import resolve
from cuemark.llm.keys import keys, volatile
from cuemark.llm.socket_messages import Sent, turn_request, without
from cuemark.matching.keying import Keyed
from cuemark.matching.query import Origin, Query
from cuemark.matching.recordings import Recordings
from cuemark.matching.sources.imported import UNKNOWN
from cuemark.secrets import looks, markers
from cuemark.secrets.template import Hole, Template, parts_of
from cuemark.wire import jsonio
from cuemark.wire.messages import Recording, Request, Response, Turn

_ID_MEMBER = re.compile(rb'((?:[iI]d|[hH]andle)"\s*:\s*)("[^"]*")')


@dataclass(eq=False, slots=True)
class Stored:
    """A recorded turn. `after` is the link of the turn before it, and `sent` has the client's messages."""

    recording: Recording
    request: Request
    turn: Turn
    after: str
    sent: list[Any]
    origin: Origin

    def until(self, end: int, start: int = 0) -> Recording:
        """With only these of its messages."""
        entries = list(map(jsonio.dump, self.sent[start:end]))
        return replace(self.recording, source=turn_request(self.request, {}, "", entries))


def _held(recordings: Recordings) -> Iterator[tuple[Recording, Origin]]:
    store = recordings.store_for(keys.STREAM)
    if store is (file := recordings.file):
        own = [recording for recording in file.own() if recording.response.turn]
        yield from ((recording, "store") for recording in own or file.recordings())
    else:
        names = store.first_slots()
        own_keys = set(store.own_keys(names))
        for key, first in store.peek(own_keys or names).items():
            if first.response.turn:
                yield from ((recording, "store") for recording in recordings.answers(key))
    if recordings.options.fills_gaps:
        yield from ((recording, "unsaved") for recording in recordings.unsaved.recordings())


def load(recordings: Recordings) -> dict[str, list[Stored]]:
    """The turns that a cassette may use, by the link of the turn before."""
    found: dict[str, list[Stored]] = {}
    recordings.expect_socket()
    for recording, origin in _held(recordings):
        if (turn := recording.response.turn) and (request := recording.request):
            body = jsonio.parse(request.body)
            if type(body) is dict and type(body.get("send")) is list and recordings.is_fresh(recording):
                one = Stored(recording, request, turn, str(body.get("after", "")), body["send"], origin)
                found.setdefault(one.after, []).append(one)
    return found


def _fits_a_credential(hole: Hole) -> bool:
    if hole.value == hole.marker or hole.marker.startswith(markers.COUNTED):
        return hole.value == hole.marker
    return bool(hole.value) and looks.stands_for_a_good_key(hole.value)


class Matcher:
    """For one connection. `handshake` is a call with no messages."""

    def __init__(self, recordings: Recordings, handshake: Call) -> None:
        self._recordings, self._handshake = recordings, handshake
        self._query = Query(recordings, handshake, handshake.request)
        self._echoed = socket_messages.echoed_names(handshake.endpoint.api)
        self._recorded_values: list[str] = []  # the volatile ones, and this run's in the same order
        self._sent_values: list[str] = []
        self._ids: dict[bytes, bytes] = {}
        self.version = 0  # changes when `answer` may give something else

    def keyed(self, entries: Sequence[bytes]) -> Keyed:
        call = self._handshake
        return self._recordings.keying.sent(
            replace(call, request=turn_request(call.request, {}, "", entries))
        )

    def _lacks_only_keys(self, stored: Keyed, sent: Keyed) -> bool:
        """Whether they differ only in placeholders where the recording had credentials."""
        if not any(markers.fingerprints(stored.masked).values()):
            return False
        fit = Template.of(stored.masked).fit(sent.masked.method, parts_of(sent.masked), _fits_a_credential)
        if not fit:
            return False
        keying, request = self._recordings.keying, fit[0]
        keyed = keying.keyed(request, keying.at(sent.endpoint, request.url), sent.tenant, None)
        return keyed.key == stored.key

    def _have_one_key(self, recorded: Recording, sent: Keyed) -> bool:
        keying = self._recordings.keying
        if recorded.request and UNKNOWN in recorded.request.headers:  # an import, with only some headers
            headers = {**sent.request.headers, **recorded.request.headers}
            recorded = replace(recorded, source=replace(recorded.request, headers=headers))
        stored = keying.stored(recorded)
        if stored is None or (stored.key != sent.key and not self._lacks_only_keys(stored, sent)):
            return False
        if len(stored.volatile_values) == len(sent.volatile_values):
            self._recorded_values += stored.volatile_values
            self._sent_values += sent.volatile_values
        self.version += 1
        return True

    def opens(self, one: Stored) -> bool:
        call, options = self._handshake, self._recordings.options
        here, there = call.endpoint, resolve(one.request.url, options.providers)
        is_same = (
            (here.provider, here.site, here.plain) == (one.recording.provider, there.site, there.plain)
            and call.tenant == one.recording.tenant
            and markers.COUNTED not in here.plain
            and keys.keyed_headers(here, self._query.steady.headers, options.key_headers)
            == keys.keyed_headers(here, one.request.headers, options.key_headers)
        )
        return (is_same or self._have_one_key(one.until(0), self.keyed([]))) and self.answer(one) is not None

    def agrees(self, one: Stored, index: int, sent: Sent) -> bool:
        recorded = one.sent[index]
        if jsonio.dump(recorded) == sent.entry:
            return True
        before, now = (jsonio.dump(without(value, self._echoed)) for value in (recorded, sent.value))
        if before != now and not self._have_one_key(one.until(index + 1, index), self.keyed([sent.entry])):
            return False
        for name in self._echoed:
            old, new = jsonio.dig(recorded, name), jsonio.dig(sent.value, name)
            if type(old) is str and old != new:
                self._ids[jsonio.dump(old)] = jsonio.dump(new)
                self.version += 1
        return True

    def answer(self, one: Stored) -> Response | None:
        """The recorded response with this run's values in it, unless it is another login's."""
        found = self._query.take(one.recording, one.recording.key, None, one.origin)
        if found is None:
            return None
        response = volatile.echo(found.response, self._recorded_values, self._sent_values)
        if not self._ids:
            return response
        return replace(response, chunks=[with_ids(chunk, self._ids) for chunk in response.chunks])


def with_ids(data: bytes, ids: dict[bytes, bytes]) -> bytes:
    """JSON text in which each id that `ids` has is replaced. Both are given with their quotes."""
    if not any(old in data for old in ids):
        return data

    return _ID_MEMBER.sub(lambda member: member[1] + ids.get(member[2], member[2]), data)
