"""Answers that a scrubbed request finds: in its store, under an older key there, or in the journal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from cuemark.matching.query import Found, Lead, Query


def scrubbed(query: Query) -> Iterator[Lead]:
    yield Lead(query.keyed.key, query.keyed)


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


def of_this_run(query: Query) -> Iterator[Lead]:
    """`all` asks the provider again, but once for each run."""
    yield Lead(query.keyed.key, query.keyed, query.recordings.is_of_this_run)


def unsaved_of_this_run(query: Query) -> Found | None:
    held = query.recordings.unsaved.next_for(query.keyed.key)
    return unsaved(query) if held and query.recordings.is_of_this_run(held) else None
