"""The places in which the answer to a request may be found. Each is a function of a `Query`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal

from cuemark.errors import CassetteError
from cuemark.llm.calls import Call
from cuemark.llm.keys import aws_tokens, bad_logins, folders, keys, volatile
from cuemark.matching import logins
from cuemark.matching.keying import Keyed
from cuemark.matching.recordings import Candidate, Recordings
from cuemark.secrets import markers
from cuemark.wire.messages import Recording, Request, Response

# "unsaved": the store does not have it under this key yet. The last two were made for another request.
Origin = Literal["store", "unsaved", "similar", "accepted"]


@dataclass(slots=True)
class Found:
    key: str
    recording: Recording
    response: Response  # the recording's, with this run's volatile values
    origin: Origin
    replaces: Recording | None = None


@dataclass(frozen=True, slots=True)
class Counterpart:
    """The recording that a changed request replaces, if one does."""

    candidate: Candidate | None
    objection: str  # why `accept` has no answer; empty if it has


class Overtaken(Exception):
    """An equal request was answered while a source waited for its store."""


class Query:
    """One request on its way through the sources. `steady` has no upload boundary or made-up token."""

    def __init__(self, recordings: Recordings, call: Call, steady: Request) -> None:
        self.recordings, self.call = recordings, call
        self.steady = bad_logins.labelled(aws_tokens.steady(steady))
        self.found: Found | None = None
        self.was_retried = False  # when recording, the app got a failure and sent it again
        self.expired: Recording | None = None
        self.counterpart: Counterpart | None = None  # once `accept` has looked for it
        self.remarks: list[str] = []  # lines for the message of a miss
        self.calls_before: int | None = None  # how many had been counted when the source at work began
        self._keyed: Keyed | None = None

    @property
    def keyed(self) -> Keyed:
        """The request without its secrets. That costs more than a whole replay, so it is done on demand."""
        if self._keyed is None:
            self._keyed = self.recordings.keying.sent(self.call)
        return self._keyed

    @property
    def occurrence(self) -> int:
        return self.recordings.occurrence(self.keyed.key)

    def due(self, key: str) -> Recording | None:
        self.recordings.rekey()
        recording = self.recordings.due(key, self.call.context.sender)
        return recording if recording and self.recordings.is_for(recording, key) else None

    def take(
        self, recording: Recording | None, key: str, keyed: Keyed | None, origin: Origin = "store"
    ) -> Found | None:
        """`recording` as the answer, unless it is missing or too old."""
        recordings = self.recordings
        if recording is None:
            return None
        if recordings.taken_over and recording in recordings.taken_over:
            raise CassetteError(
                "A changed request cannot be accepted: it has no single counterpart, as the test still sends "
                'the request whose answer it took.\nRecord the new call with record="missing".'
            )
        if not recordings.is_fresh(recording):
            self.expired = recording if origin == "store" else self.expired
            return None
        if origin == "store":
            if recordings.options.record in ("missing", "all") and not logins.may_serve(
                recordings, self.call, recording
            ):
                return None
            if self._keyed and (reason := logins.other_variable(recordings, self._keyed, recording)):
                self.remarks += [] if reason in self.remarks else [reason]
                return None
            recordings.keying.continue_from(keyed.key if keyed else key, recording)
        if self.calls_before is not None and key in recordings.counted[self.calls_before :]:
            raise Overtaken
        response = recording.response
        if response.header(folders.HEADER):
            response = folders.echo(response, recordings.keying.paths)
        if keyed and keyed.volatile_values and (stored := recordings.keyed(recording)):
            response = volatile.echo(response, stored.volatile_values, keyed.volatile_values)
        if recordings.keying.secrets.held:
            response = recordings.keying.secrets.known.restored(response)
        return Found(key, recording, response, origin)


Source = Callable[[Query], Found | None]


def byte_for_byte(query: Query) -> Found | None:
    """Unchanged code sends the same bytes again, and those need no parsing."""
    recordings, call = query.recordings, query.call
    known = recordings.file and recordings.file.keys_by_exact()
    if not known or markers.COUNTED in call.endpoint.plain:
        return None
    exact = keys.exact(query.steady, call.endpoint, call.tenant, recordings.options.key_headers)
    recording = recordings.due(key, call.context.sender) if (key := known.get(exact)) else None
    return query.take(recording, key, None) if key and recording and recording.exact == exact else None


def as_sent(query: Query) -> Found | None:
    """Most requests have no secret in what counts, and so match with no scrubbing."""
    if markers.COUNTED in query.call.endpoint.plain:  # the answer may need that value put back
        return None
    key, keyed = query.recordings.keying.as_sent(query.call, query.steady)
    return query.take(query.due(key), key, keyed)


def scrubbed(query: Query) -> Found | None:
    return query.take(query.due(query.keyed.key), query.keyed.key, query.keyed)


def under_an_older_key(query: Query, *, is_thorough: bool = False) -> Found | None:
    """A store's answer from before today's cuemark or `volatile` rules. A recording run saves it anew."""
    recordings, sent = query.recordings, query.keyed
    if recordings.is_in_file(sent.key) or query.due(sent.key):  # then an earlier source has turned it down
        return None
    stored_as = recordings.stored_as(sent.key, is_thorough=is_thorough)
    if sent.key in stored_as and all(
        recordings.is_for(one, sent.key) for one in recordings.answers(sent.key)
    ):
        return None  # it has been saved anew, and is now sent more often than then
    answers = (
        one
        for one in chain.from_iterable(map(recordings.answers, dict.fromkeys(stored_as)))
        if (recordings.keyed(one) or one).key == sent.key
    )
    found = query.take(next(islice(answers, query.occurrence - 1, None), None), sent.key, sent)
    return found and replace(found, recording=replace(found.recording, key=sent.key), origin="unsaved")


def unsaved(query: Query) -> Found | None:
    """An answer in the journal, which holds the request only where the answer may echo it."""
    journal, keyed = query.recordings.unsaved, query.keyed
    if (held := journal.next_for(keyed.key)) is None:
        return None
    context = replace(held.context, sender=query.call.context.sender)
    recording = replace(held, source=held.source or keyed.request, context=context)
    if found := query.take(recording, keyed.key, keyed, "unsaved"):
        journal.serve(recording)
    return found


def of_this_run(query: Query) -> Found | None:
    """`all` asks the provider again, but once for each run."""
    recordings, key = query.recordings, query.keyed.key
    if (recording := query.due(key)) and recordings.is_of_this_run(recording):
        return query.take(recording, key, query.keyed)
    held = recordings.unsaved.next_for(key)
    return unsaved(query) if held and recordings.is_of_this_run(held) else None
