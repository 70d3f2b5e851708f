"""Finding the answer to one request.

A source is one way to look. Most only key the request in their own way, and yield each key as a `Lead`.
The first lead that has a fitting recording settles what that source gives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cuemark.errors import CassetteError
from cuemark.llm.calls import Call
from cuemark.llm.keys import aws_tokens, bad_logins, folders, keys, volatile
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


class Counterpart(NamedTuple):
    """The recording that a changed request replaces, if one does."""

    candidate: Candidate | None
    objection: str  # why `accept` has no answer; empty if it has


@dataclass(slots=True)
class Lead:
    """A key under which the answer may be."""

    key: str
    keyed: Keyed | None  # the request, if this run's volatile values have been read from it
    fits: Callable[[Recording], bool] | None = None  # a further test of the recording that is due
    is_as_stored: bool = False  # the key came from the store, so today's rules need not give it


class Overtaken(Exception):
    """An equal request was answered while a source waited for its store."""


class Query:
    """One request on its way through the sources. `steady` has no upload boundary or made-up token."""

    def __init__(self, recordings: Recordings, call: Call, steady: Request) -> None:
        self.recordings, self.call = recordings, call
        if aws_tokens.CALL_ID in steady.headers:
            steady = aws_tokens.steady(steady)
        self.steady = bad_logins.labelled(steady)
        self.found: Found | None = None
        self.was_retried = False  # when recording, the app got a failure and sent it again
        self.expired: Recording | None = None
        self.counterpart: Counterpart | None = None  # once `accept` has looked for it
        self.would_be_refused = False  # `accept` has found that the provider would not answer it either
        self.remarks: list[str] = []  # lines for the message of a miss
        self._calls_before: int | None = None  # how many had been counted when the source at work began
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
        """The next answer among the recordings that have `key` by today's rules."""
        self.recordings.rekey()
        recording = self.recordings.due(key, self.call.context.sender)
        return recording if recording and self.recordings.is_for(recording, key) else None

    def find(self, sources: Iterable[Source]) -> Found | None:
        """The answer of the first source that has one, which then counts as used."""
        for source in sources:
            # A call that is now made through the app's own server is stored again, with that route.
            if (found := self._ask(source)) and self.call.context.via in ("", found.recording.context.via):
                self.found = found
                self.recordings.count(found.key, found.recording)
                return found
        return None

    def _ask(self, source: Source) -> Found | None:
        while True:
            self._calls_before = len(self.recordings.counted)
            try:
                given = source(self)
                return given if given is None or isinstance(given, Found) else self._follow(given)
            except Overtaken:
                continue

    def _follow(self, leads: Iterable[Lead]) -> Found | None:
        for lead in leads:
            key, sender = lead.key, self.call.context.sender
            recording = self.recordings.due(key, sender) if lead.is_as_stored else self.due(key)
            if recording is not None and (lead.fits is None or lead.fits(recording)):
                return self.take(recording, key, lead.keyed)
        return None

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
            if (recordings.options.record != "none" or self._keyed) and self._is_of_another_login(recording):
                return None
            if recording.context.format == 1:
                recordings.keying.continue_from(keyed.key if keyed else key, recording)
        if self._calls_before is not None and key in recordings.counted[self._calls_before :]:
            raise Overtaken
        return Found(key, recording, self._with_own_values(recording, keyed), origin)

    def _is_of_another_login(self, recording: Recording) -> bool:
        from cuemark.matching import logins

        recordings = self.recordings
        if recordings.options.record in ("missing", "all", "compare") and not logins.may_serve(
            recordings, self.call, recording
        ):
            return True
        reason = self._keyed and logins.other_variable(recordings, self._keyed, recording)
        if reason and reason not in self.remarks:
            self.remarks.append(reason)
        return bool(reason)

    def _with_own_values(self, recording: Recording, keyed: Keyed | None) -> Response:
        """The response, with this run's folders, volatile values and hidden values for the recorded ones."""
        response, keying = recording.response, self.recordings.keying
        if response.header(folders.HEADER):
            response = folders.echo(response, keying.paths)
        if keyed and keyed.volatile_values and (stored := self.recordings.keyed(recording)):
            response = volatile.echo(response, stored.volatile_values, keyed.volatile_values)
        return keying.secrets.known.restored(response) if keying.secrets.held else response


# A source whose recording has no key to ask for, such as a similar prompt's, calls `Query.take` itself.
Source = Callable[[Query], Iterable[Lead] | Found | None]


def byte_for_byte(query: Query) -> Iterator[Lead]:
    """Unchanged code sends the same bytes again, and those need no parsing."""
    recordings, call = query.recordings, query.call
    known = recordings.file and recordings.file.keys_by_exact()
    if known and markers.COUNTED not in call.endpoint.plain:
        exact = keys.exact(query.steady, call.endpoint, call.tenant, recordings.options.key_headers)
        if key := known.get(exact):
            yield Lead(key, None, lambda recording: recording.exact == exact, is_as_stored=True)


def as_sent(query: Query) -> Iterator[Lead]:
    """Most requests have no secret in what counts, and so match with no scrubbing."""
    if markers.COUNTED not in query.call.endpoint.plain:  # the answer may need that value put back
        yield Lead(*query.recordings.keying.as_sent(query.call, query.steady))
