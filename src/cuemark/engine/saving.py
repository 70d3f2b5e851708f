"""What a run leaves in its cassette.

A run that failed changes nothing. Nor does one that would put a refusal or an outage where there
was none: that is a wrong key or a bad day, not the app's behaviour. In both cases the good responses
are kept outside the repository for the next `missing` run.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from cuemark.engine.recorder import Recorder
from cuemark.errors import CassetteError
from cuemark.matching.keying import Keyed
from cuemark.matching.lookup import Lookup
from cuemark.matching.recordings import Recordings
from cuemark.matching.sources import Origin
from cuemark.providers.calls import Call
from cuemark.store.base import Kept, kind_of, slot
from cuemark.wire import text
from cuemark.wire.messages import Recording, Request, Response


@dataclass(slots=True, kw_only=True)
class Use:
    """A call that was answered: by `recording`, or live through `recorder`."""

    call: Call
    origin: Origin | Literal["live"]
    recording: Recording | None = None
    recorder: Recorder | None = None
    keyed: Keyed | None = None
    replaces: Recording | None = None
    is_retry: bool = False

    @property
    def is_new(self) -> bool:
        """Whether the store does not have it yet."""
        return self.origin in ("live", "unsaved")


@dataclass
class Outcome:
    replayed: int = 0
    recorded: int = 0
    missed: int = 0
    unused: int = 0
    reused: int = 0  # of those replayed, how many an unsaved run had paid for
    not_saved: str = ""  # why, where the user might have expected otherwise
    notes: list[str] = field(default_factory=list)


def is_transient(response: Response) -> bool:
    return response.status in (408, 409, 429) or response.status >= 500 or response.is_broken


def _trouble(response: Response) -> str:
    if response.status in (401, 402, 403) or (response.status == 400 and b"API_KEY_INVALID" in response.body):
        return f"was refused with status {response.status}"
    if is_transient(response) and response.status != 409:
        return (
            f"failed with status {response.status}"
            if response.status >= 400
            else f"failed ({response.ending})"
        )
    return ""


def says_retry(request: Request) -> bool:
    """Whether an SDK marks this request as its own retry."""
    headers = request.headers
    is_first_to_aws = re.search(r"attempt=1\b", headers.get("amz-sdk-request", "attempt=1"))
    return headers.get("x-stainless-retry-count", "0") != "0" or not is_first_to_aws


def _without_retried_attempts(uses: Sequence[Use]) -> list[Use]:
    """Leave out failed attempts that an SDK's retry fixed, so that replay does not wait to retry."""
    kept: list[Use] = []
    retried: set[str | None] = set()
    for use in reversed(uses):
        key, transient = use.call.key, is_transient(use.call.response)
        is_fixed = key in retried and transient and use.recorder is not None
        if not is_fixed:
            kept.append(use)
        if use.is_retry and (is_fixed or not transient):
            retried.add(key)
        else:
            retried.discard(key)
    return kept[::-1]


def _objection(uses: Sequence[Use], stored: Sequence[Recording], recordings: Recordings) -> str:
    for use in uses:
        if use.recorder and use.recorder.abandoned:
            return f"{text.one_line(use.call.endpoint.path)}: {use.recorder.abandoned}"
    known = {recording.key for recording in stored if _trouble(recording.response)}
    for key, use in {use.call.key: use for use in uses}.items():
        if key and use.recorder and key not in known and (trouble := _trouble(use.call.response)):
            in_file = recordings.is_in_file(key)
            old = None if in_file else recordings.store_for(key).get(key)
            if stored if in_file else old is None or not _trouble(old.response):
                advice = " To record that failure on purpose, delete the cassette first" if in_file else ""
                return f"a call to {text.one_line(use.call.provider)} {trouble}.{advice}".rstrip(".")
    return ""


def _keep_for_later(uses: Sequence[Use], recordings: Recordings) -> int:
    def is_good(use: Use) -> bool:
        abandoned = use.recorder and use.recorder.abandoned
        return not abandoned and 0 < use.call.status < 400 and use.call.ending == "complete"

    paid = {use.call.key for use in uses if use.recorder and is_good(use)}
    # Earlier answers to the same request go too, so that each keeps its place in the order.
    good = [use.recording for use in uses if use.recording and use.call.key in paid and is_good(use)]
    if good:
        later = recordings.unsaved
        later.save(list(map(replace, good)), [old for old in later.own() if old.key in paid])
    return sum(1 for use in uses if use.recorder and is_good(use))


def _with_recordings(uses: Sequence[Use], recordings: Recordings) -> list[Use]:
    """The uses to store, each live one with its recording made."""
    kept = _without_retried_attempts(uses)
    live = [(use, use.keyed) for use in kept if use.recorder and use.keyed]
    made = recordings.keying.recordings([(use.call, keyed) for use, keyed in live]) if live else []
    for (use, _), recording in zip(live, made, strict=True):
        use.recording = recording
    return kept


def _kept(uses: Sequence[Use], recordings: Recordings) -> list[Kept]:
    """Each recording with its slot. In a store that others share, a similar request gets none."""
    counts, kept = Counter[str](), []
    for use in uses:
        if (recording := use.recording) and (
            use.origin != "similar" or kind_of(recordings.store_for(recording.key).cache) == "file"
        ):
            counts[recording.key] += 1
            name = slot(recording.key, counts[recording.key])
            kept.append(Kept(slot=name, recording=recording, is_new=use.is_new))
    return kept


def share(uses: Sequence[Use], recordings: Recordings) -> None:
    """Let other processes of this run use the answers so far, before it is known if they will be saved."""
    _keep_for_later(_with_recordings(uses, recordings), recordings)


def finish(uses: Sequence[Use], lookup: Lookup, outcome: Outcome, *, passed: bool, drop: bool) -> None:
    """Save a recording run if it should be, and say what happened in `outcome`."""
    recordings = lookup.recordings
    uses = _with_recordings(uses, recordings)
    live = [use for use in uses if use.recorder]
    outcome.reused = sum(
        1
        for use in uses
        if use.is_new and not use.recorder and use.recording and not recordings.is_of_this_run(use.recording)
    )
    stored = recordings.file.own() if recordings.file else []
    objection = _objection(uses, stored, recordings) if passed else "the test did not pass"
    if objection:
        if live:
            kept = _keep_for_later(uses, recordings)
            later = f" {kept} good response(s) are kept for the next `missing` run." if kept else ""
            outcome.not_saved = f"{objection}.{later}"
        return

    used = {id(use.recording) for use in uses}
    outdated = {id(use.replaces) for use in uses}
    drop = drop or recordings.options.record == "all"
    dropped = [
        old
        for old in stored
        if id(old) not in used and (id(old) in outdated or (drop and not recordings.is_of_this_run(old)))
    ]
    try:
        lookup.save(_kept(uses, recordings), dropped)
    except CassetteError:
        with suppress(CassetteError):
            _keep_for_later(uses, recordings)
        raise
    outcome.recorded, outcome.unused = len(live), outcome.unused - len(dropped)
    if any(use.is_new for use in uses) and recordings.unsaved.exists:
        recordings.unsaved.save([], recordings.unsaved.own())
