"""What an edit to a request will do to the prompt cache, before the provider has seen it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence

from cuemark.llm.calls import Call
from cuemark.llm.conversation.prompts import Prompt
from cuemark.llm.generations import prompt_of
from cuemark.llm.reading.prompts import PromptReader
from cuemark.prompt_cache.assertions import PromptCache
from cuemark.prompt_cache.findings import Finding
from cuemark.wire.patterns import CLOCK_READING, DATE, HOUR_AND_MINUTE, ID
from cuemark.wire.text import one_line

_BREAKS = "This breaks the prompt cache:"


def _now(*layouts: str) -> set[str]:
    """A bare date or hour may be a fact, such as an opening time, unless it is this one."""
    moments = (read(time.time() - ago) for read in (time.localtime, time.gmtime) for ago in (0, 60))
    written = {time.strftime(layout, moment) for moment in moments for layout in layouts}
    return written | {re.sub(r"\b0(?=\d\b)(?<!:0)", "", one) for one in written}


def _changing(prompt: Prompt) -> Iterator[tuple[int, str, str]]:
    """What will differ in the next request, in the part that all requests are meant to share."""
    end = min(prompt.head, prompt.writes[-1]) if prompt.rules.markers_only and prompt.writes else prompt.head
    minutes = _now("%H:%M", "%I:%M")
    days = _now("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%B %d, %Y", "%d %B %Y", "%b %d, %Y")
    for at, block in enumerate(prompt.blocks[:end]):
        text = block.text
        yield from ((at, "the time", value) for value in CLOCK_READING.findall(text))
        yield from ((at, "the time", value) for value in HOUR_AND_MINUTE.findall(text) if value in minutes)
        yield from ((at, "a random id", value) for value in ID.findall(text))
        yield from ((at, "the date", value) for value in DATE.findall(text) if value in days)


def _new_fault(calls: Sequence[Call], recorded: Call, scrub: Callable[[str], str]) -> Finding | None:
    """A finding on the last of `calls` that `recorded` would not have had in its place."""

    def faults(last: Call) -> list[Finding]:
        found = PromptCache([*calls[:-1], last], scrub=scrub).findings
        return [one for one in found if one.call == len(calls) - 1 and one.app_fault]

    new = [one for one in faults(calls[-1]) if one.kind != "below-minimum"] if len(calls) > 1 else []
    known = {one.kind for one in faults(recorded)} if new else set()
    return next((one for one in new if one.kind not in known), None)


def verdict(calls: Sequence[Call], recorded: Call, scrub: Callable[[str], str]) -> str:
    """One sentence on the last of `calls`, which has taken the place of `recorded`. Empty if all is well."""
    reader = PromptReader()
    old, new = prompt_of(recorded, reader), prompt_of(calls[-1], reader)
    if old is None or new is None:
        return ""
    before = {value for _, _, value in _changing(old)}
    for at, what, value in _changing(new):
        if value not in before:
            return (
                f"{_BREAKS} {one_line(scrub(new.path(at)))} has what looks like {what}. Each time that "
                "changes, all that follows it is paid for in full. Put it in the last message instead."
            )
    if new.rules.markers_only and old.writes and not new.writes:
        return f"{_BREAKS} the request no longer has a cache marker."
    if fault := _new_fault(calls, recorded, scrub):
        return f"{_BREAKS} {fault.cause}{f', at {fault.path}' if fault.path else ''}."
    return ""
