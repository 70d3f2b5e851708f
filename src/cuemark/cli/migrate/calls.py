"""The calls of a run on vcrpy as our cassettes will hold them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from cuemark.cli.migrate.runs import RunNotes, VcrCall
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER, resolve
from cuemark.llm.keys import bad_logins
from cuemark.llm.keys.volatile import Volatile
from cuemark.matching.comparing import changes
from cuemark.matching.config.options import Options, check, combine
from cuemark.matching.keying import Keyed, Keying
from cuemark.secrets import looks
from cuemark.session.files import foreign
from cuemark.wire.diff import ABSENT, Difference
from cuemark.wire.messages import Request
from cuemark.wire.text import as_utf8


@dataclass(frozen=True, slots=True)
class MovedCall:
    played: VcrCall
    call: Call
    keyed: Keyed


def _is_lost(difference: Difference) -> bool:
    """Whether the old file has only a mask, or nothing at all, where today's request has something."""
    if difference.path == "body":
        return difference.before in ("", ABSENT)
    stored = difference.before
    return isinstance(stored, str) and " " not in stored and looks.is_mask(stored)


class CallGroup:
    """The calls that one test makes in one cassette, except those that need no recording."""

    def __init__(self, played: list[VcrCall], settings: Mapping[str, Any], secrets: set[str]) -> None:
        self.is_block = played[0].is_block
        self.options = Options(**combine(settings, check(played[0].options, "the options for vcrpy")))
        # Not replayed: these are keyed as the live calls of today's code.
        calls = [replace(foreign.call_of(one.exchange, self.options), replayed=False) for one in played]
        self.keying = Keying(self.options, calls)
        self.keying.secrets.of_children = frozenset(("API_KEY", value) for value in secrets)
        foreign.redactor_of(self.keying, [call for call in calls if call.endpoint.api is OTHER])
        self.calls = [
            MovedCall(one, call, self.keying.sent(call))
            for one, call in zip(played, calls, strict=True)
            if foreign.role_of(call, self.options) not in ("token", "withheld", "tracing")
        ]
        # The digests of the old calls that a replay does without.
        self.needless = {one.answer for one in played} - {moved.played.answer for moved in self.calls}

    def _keyed(self, moved: MovedCall, request: Request) -> Keyed:
        endpoint = resolve(request.url, self.options.providers)
        return self.keying.sent(replace(moved.call, request=request, endpoint=endpoint, replayed=True))

    def earlier_body(self, moved: MovedCall) -> str:
        """The body that vcrpy has recorded, without secrets. Empty if it is the one that is sent today.

        Even an unchanged request may differ, since a serializer can space or sort its JSON anew.
        """
        if not (stored := moved.played.stored) or stored.body == moved.call.request.body:
            return ""
        call = replace(moved.call, request=stored)
        request = self.keying.recordings([(call, self._keyed(moved, stored))])[0].request
        return (request and as_utf8(request.body)) or ""

    def filtered_out(self, moved: MovedCall, left: Request | None) -> Iterator[Difference]:
        """What we would store of a request, and the project's filters remove. `left` is what they leave."""
        kept = self._keyed(moved, left) if left and left != moved.call.request else moved.keyed
        sent = moved.keyed
        if kept is not sent and bad_logins.HEADER in sent.request.headers:  # ours, so no filter took it out
            sent = self._keyed(moved, moved.call.request)
        if kept.key != sent.key:
            yield from changes(kept, sent, self.options)

    def drift(self, moved: MovedCall, ignored: tuple[str, ...]) -> list[Difference]:
        """How the request has changed since it was recorded, with the project's filters on both sides."""
        stored, today = moved.played.stored, moved.played.filtered
        if not stored or not today:
            return []
        if not stored.body:
            today = replace(today, body=b"")
        if "user-agent" not in stored.headers:  # every client sends it, so the file has lost headers
            today = replace(today, headers={n: v for n, v in today.headers.items() if n in stored.headers})
        before, after = self._keyed(moved, stored), self._keyed(moved, today)
        if ignored:
            rules = Volatile(ignored)
            before, after = self.keying.without(rules, before), self.keying.without(rules, after)
        if before.key == after.key:
            return []
        return [found for found in changes(before, after, self.options) if not _is_lost(found)]


def _grouped(notes: RunNotes) -> Iterator[tuple[tuple[Path, str], list[VcrCall]]]:
    for name, test in notes.tests.items():
        groups: dict[tuple[Path, str], list[VcrCall]] = {}
        for played in test.calls:
            # A test may pass because vcrpy refuses a call, which its app takes for a failed connection.
            if test.outcome == "passed" or played.stored:
                groups.setdefault((played.cassette, name), []).append(played)
        yield from groups.items()


CallGroups = dict[tuple[Path, str], CallGroup]
Ignored = dict[tuple[Path, str], list[tuple[str, ...]]]  # the own rules of each call of a group
# Keying a suite takes seconds, and only the rules that the move adds can change the result.
_latest: WeakKeyDictionary[RunNotes, tuple[object, CallGroups]] = WeakKeyDictionary()


def groups_of(notes: RunNotes, settings: Mapping[str, Any]) -> CallGroups:
    """By our cassette and the test's name."""
    rules = settings.get("redact"), settings.get("volatile") and settings["volatile"].rules
    if notes not in _latest or _latest[notes][0] != rules:
        groups = {place: CallGroup(played, settings, notes.secrets) for place, played in _grouped(notes)}
        _latest[notes] = rules, groups
    return _latest[notes][1]
