"""`record="accept"`: a changed request takes over the answer of the request that it replaces.

That is the test's unused recording which is clearly the nearest. Where none is, nothing is guessed.
After a merge, the two sides' versions of one call are no rivals: the nearer one answers.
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
from cuemark.matching.config.options import Options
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


def _distance(changes: list[Difference]) -> int:
    return sum(map(_size, changes))


def _sides(query: Query) -> list[set[Recording]]:
    return query.recordings.file.sides if query.recordings.file else []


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
        wanted = described(sent, options)
        found = [
            (self._changes(by_key[key], wanted, options), by_key[key])
            for key in self._likeliest(sent, by_key)
        ]
        (least, nearest), *others = sorted(found, key=lambda pair: _distance(pair[0]))
        if sides := [side for side in _sides(query) if nearest.recording in side]:
            rivals = {one.keyed.key for one in unused if any(one.recording in side for side in sides)}
            others = [(changes, one) for changes, one in others if one.keyed.key in rivals]
        return nearest if all(_is_clearly_nearer(least, other) for other, _ in others) else None

    def _changes(self, one: Candidate, wanted: dict[str, Any], options: Options) -> list[Difference]:
        if (key := one.keyed.key) not in self._described:
            self._described[key] = described(one.keyed, options)
        return list(differences_of(self._described[key], wanted))

    def _is_left_by_a_merge(self, query: Query, one: Candidate) -> bool:
        """Whether it is rather one side's version of a call that the other side has answered."""
        recordings, options = query.recordings, query.recordings.options

        def distance(keyed: Keyed) -> int:
            return _distance(self._changes(one, described(keyed, options), options))

        spent = recordings.taken_over.union(recordings.served)
        other = (old for side in _sides(query) if one.recording not in side for old in side & spent)
        own = {old for side in _sides(query) if one.recording in side for old in side}
        twins = filter(None, (recordings.keyed(old) for old in other if old not in own))
        return any(distance(twin) < distance(query.keyed) for twin in twins)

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
        if _sides(query):
            unused = [one for one in unused if not self._is_left_by_a_merge(query, one)]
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
            call = replace(query.call, request=query.keyed.request)
            if chosen.candidate and accept_check.new_refusal(Call.of(chosen.candidate.recording), call):
                query.would_be_refused = True
                query.remarks.append("Fix the request: sent to the provider, it would fail too.")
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
