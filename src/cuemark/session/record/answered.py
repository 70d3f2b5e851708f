"""The calls that a cassette answered, and what came of its run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypedDict

from cuemark.llm.calls import Call
from cuemark.matching.keying import Keyed
from cuemark.matching.query import Origin
from cuemark.session.record.recorder import Recorder
from cuemark.wire.messages import Recording, Request, is_transient

if TYPE_CHECKING:
    from cuemark.storage.journal import JournalEntry

# "xfailed": it failed as expected. "stopped": it was interrupted, which says nothing about its answers.
Verdict = Literal["passed", "xfailed", "failed", "stopped"]


@dataclass(slots=True, kw_only=True)
class AnsweredCall:
    """A call that was answered: by `recording`, or live through `recorder`."""

    call: Call
    origin: Origin | Literal["live"]
    recording: Recording | None = None
    recorder: Recorder | None = None
    keyed: Keyed | None = None
    replaces: Recording | None = None
    is_retry: bool = False
    journalled: JournalEntry | None = None
    is_forgotten: bool = False

    @property
    def is_new(self) -> bool:
        """Whether the store does not have it yet."""
        return self.origin in ("live", "unsaved", "accepted")


class Checked(TypedDict):
    """What `record="verify"` made of one call. It is plain data, to travel from xdist."""

    result: str
    what: list[str]
    where: str


@dataclass
class Outcome:
    replayed: int = 0
    recorded: int = 0
    unsaved: int = 0  # live calls that the cassette did not get
    missed: int = 0
    unused: int = 0
    scripted: int = 0
    accepted: int = 0  # of those replayed, how many were given for an earlier request
    reused: int = 0  # of those replayed, how many an unsaved run had paid for
    reused_and_saved: int = 0  # of those reused, how many the cassette has now
    not_saved: str = ""  # why, where the user might have expected otherwise
    notes: list[str] = field(default_factory=list)
    checked: list[Checked] = field(default_factory=list)


def accepted_note(count: int, how: str) -> str:
    return f"{count} accepted: answers that were given for an earlier request. To record them afresh: {how}"


def says_retry(request: Request) -> bool:
    """Whether an SDK marks this request as its own retry."""
    headers = request.headers
    is_first_to_aws = re.search(r"attempt=1\b", headers.get("amz-sdk-request", "attempt=1"))
    return headers.get("x-stainless-retry-count", "0") != "0" or not is_first_to_aws


def without_retried_attempts(uses: Sequence[AnsweredCall]) -> list[AnsweredCall]:
    """Leave out failed attempts that an SDK's retry fixed, so that replay does not wait to retry."""
    kept: list[AnsweredCall] = []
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
