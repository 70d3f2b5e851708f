"""What a cassette keeps of a test's `expect_break`, `allow_breaks` and `aside`, for readers without the test.

The running test never reads these notes. Each run that saves replaces its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER
from cuemark.matching.config.run import current
from cuemark.matching.recordings import Recordings
from cuemark.session.record.answered import AnsweredCall
from cuemark.wire.messages import Excuse, Recording


def _stored_for(call: Call, calls: Sequence[Call], stored: Mapping[int, AnsweredCall]) -> AnsweredCall | None:
    """A scripted call or a failed attempt is not stored, so its break shows in its retry or the next turn."""
    if id(call.request) in stored:
        return stored[id(call.request)]
    later = (one for one in calls[calls.index(call) :] if one.endpoint.api is call.endpoint.api)
    uses = [stored[id(one.request)] for one in later if id(one.request) in stored and not one.aside]
    retries = (use for use in uses if use.call.request.body == call.request.body)
    return next(retries, uses[0] if uses else None)


def _after_a_script(calls: Sequence[Call]) -> set[int]:
    """The requests, by id, whose cache marker may seem too far from the last once scripted turns are gone."""
    return {
        id(call.request)
        for before, call in pairwise(
            call for call in calls if call.endpoint.api is not OTHER and not call.aside
        )
        if before.scripted and any(name.encode() in call.request.body for name in DIALECT.cache_markers)
    }


def excuses_for(
    calls: Sequence[Call], uses: Sequence[AnsweredCall], expected: Mapping[Call, str], recordings: Recordings
) -> dict[Recording, Excuse]:
    """This test's note on each recording that it used. `expected` is as `CallLog` gives it."""
    stored = {id(use.call.request): use for use in uses if use.recording}  # a use may hold a copy of its call
    reasons = {
        use.recording: reason
        for call, reason in expected.items()
        if reason and (use := _stored_for(call, list(expected), stored))
    }
    # The project's kinds are not stored: whoever reads the cassette has them too.
    kinds = recordings.options.allow_breaks - current().resolve({}).allow_breaks
    after_gap = _after_a_script(calls)
    return {
        one: Excuse(
            test=recordings.user_of(one.key),
            reason=reasons.get(one, ""),
            kinds=tuple(sorted(kinds | {"lookback"} if id(use.call.request) in after_gap else kinds)),
            is_aside=use.call.aside,
        )
        for use in uses
        if (one := use.recording)
    }


def stale_notes(
    calls: Sequence[Call], uses: Sequence[AnsweredCall], expected: Mapping[Call, str], recordings: Recordings
) -> list[str]:
    """For the summary of a run that saves nothing, if the file has other notes than the test gave."""
    has_notes = any(use.recording.excuses or use.call.aside for use in uses if use.recording)
    if not (has_notes or expected or recordings.options.allow_breaks):
        return []
    excuses = excuses_for(calls, uses, expected, recordings)
    if all(
        new.among(one.excuses) == one.excuses
        for one, new in excuses.items()
        if recordings.is_in_file(one.key)
    ):
        return []
    return [
        "A test's `aside`, `expect_break` or `allow_breaks` differs from what its cassette has stored, so "
        "`cuemark check` may disagree. To store them without a live call: --cassette-record=accept"
    ]
