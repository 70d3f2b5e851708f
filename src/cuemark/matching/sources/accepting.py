"""`record="accept"`: a changed request takes over the answer of the request that it replaces.

That is the test's unused recording which is clearly the nearest. Where none is, nothing is guessed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cuemark.llm.answers import accept_check
from cuemark.llm.calls import Call
from cuemark.llm.reading.blocks import dialogue, history
from cuemark.matching.comparing import described, differences_of
from cuemark.matching.keying import Keyed
from cuemark.matching.query import Counterpart, Found, Query
from cuemark.matching.recordings import Candidate
from cuemark.wire.diff import Difference
from cuemark.wire.messages import Recording, Request
from cuemark.wire.protocols import grpc, websocket


def _history(request: Request | None) -> list[Any]:
    return history(request and request.json)


def later_turns(replaced: list[Recording], held: list[Recording]) -> Iterator[Recording]:
    """The accepted calls that go on from one which has a new answer now, and so will not be made again."""
    starts = list(filter(None, (_history(one.request) for one in replaced)))
    for one in held:
        if one.context.accepted and any(_history(one.request)[: len(start)] == start for start in starts):
            yield one


def _size(difference: Difference) -> int:
    return sum(len(old) + len(new) for old, new in difference.edit()) or 1


def _is_clearly_nearer(one: list[Difference], other: list[Difference]) -> bool:
    """Of the edits that they do not share, its own are at most half as large, in every place."""
    edits = [{(found.path, edit) for found in side for edit in found.edit()} for side in (one, other)]
    lead = Counter[str]()
    for side, weight in ((edits[0] - edits[1], -2), (edits[1] - edits[0], 1)):
        for path, (old, new) in side:
            lead[path] += weight * len(old + new)
    return bool(lead) and min(lead.values()) >= 0


class Counterparts:
    """A source, which also tells a miss whether `accept` would have an answer for it."""

    def __init__(self) -> None:
        self._described: dict[str, dict[str, Any]] = {}
        self._dialogues: dict[str, list[Any]] = {}

    def _likeliest(self, sent: Keyed, stored: dict[str, Candidate]) -> list[str]:
        """The keys of those with the same dialogue, or else with one about as long."""
        for key in stored.keys() - self._dialogues.keys():
            self._dialogues[key] = dialogue(stored[key].keyed.masked.json)
        own = dialogue(sent.masked.json)
        gaps = {key: abs(len(self._dialogues[key]) - len(own)) for key in stored}
        least = min(gaps.values())
        same = [key for key in stored if self._dialogues[key] == own]
        return same or [key for key, gap in gaps.items() if gap <= least + 1]

    def _nearest(self, query: Query, unused: list[Candidate]) -> Candidate | None:
        sent, options = query.keyed, query.recordings.options
        # Equal requests are one rival. Of those, a sender's own answer comes first, and then the earliest.
        by_key: dict[str, Candidate] = {}
        for one in sorted(unused, key=lambda one: one.recording.context.sender != query.call.context.sender):
            by_key.setdefault(one.keyed.key, one)
        wanted, found = described(sent, options), []
        for key in self._likeliest(sent, by_key):
            if key not in self._described:
                self._described[key] = described(by_key[key].keyed, options)
            found.append((list(differences_of(self._described[key], wanted)), by_key[key]))
        found.sort(key=lambda pair: sum(map(_size, pair[0])))
        return found[0][1] if all(_is_clearly_nearer(found[0][0], other) for other, _ in found[1:]) else None

    def choose(self, query: Query) -> Counterpart:
        recordings, sent = query.recordings, query.keyed
        if not recordings.is_in_file(sent.key):
            return Counterpart(
                None, "only a cassette file can hold an accepted answer, and this call goes to a `store`"
            )
        if query.expired:
            return Counterpart(None, "its own recording has expired")
        if grpc.TURN in sent.request.headers:
            return Counterpart(None, "it is part of a two-way stream")
        call = replace(query.call, request=sent.request)
        unused = [one for one in recordings.unused() if one.keyed.request.method != websocket.METHOD]
        if not unused:
            return Counterpart(None, "the test has no recorded call left that it could replace")
        unused = [one for one in unused if accept_check.is_same_api(Call.of(one.recording), call)]
        if not unused:
            return Counterpart(None, "the test's other recorded calls are to another API")
        if (one := self._nearest(query, unused)) is None:
            return Counterpart(
                None, "it has no single counterpart, as several recorded calls are about as near"
            )
        if not recordings.is_fresh(one.recording):
            return Counterpart(one, "the recording that it replaces has expired")
        return Counterpart(one, accept_check.misfit(Call.of(one.recording), call))

    def __call__(self, query: Query) -> Found | None:
        query.counterpart = chosen = self.choose(query)
        if chosen.objection or not chosen.candidate:
            query.remarks.append(f"It cannot be accepted: {chosen.objection}.")
            return None
        old, sent, recordings = chosen.candidate.recording, query.keyed, query.recordings
        if not (found := query.take(old, sent.key, sent, "accepted")):
            return None
        context = replace(old.context, format=2, accepted=True, sender=query.call.context.sender)
        call = replace(query.call, response=found.response, recorded_at=old.recorded_at, context=context)
        [found.recording] = recordings.keying.recordings([(replace(call, replayed=True), sent)])
        recordings.taken_over.add(old)
        found.replaces = old
        return found
