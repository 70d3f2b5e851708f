"""One call that two tracers logged, such as a framework's and an SDK's, counts once."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from cuemark.storage.logs.logged import LogFormat, LoggedCall
from cuemark.storage.logs.tracing.calls import Traced
from cuemark.storage.logs.tracing.counts import usage_of

_HELD_CALLS = 64  # twins begin and end together, so they are near each other in a log


class _Held:
    """A call, with what tells its twins. It gains the ids, the parents and the tracers of each."""

    def __init__(self, traced: Traced, parent: str, tracer: str) -> None:
        usage = usage_of(traced.counts)
        self.call, self.tokens = traced.logged(), (usage.input_tokens, usage.output_tokens)
        self.start_s, self.end_s = traced.start_s, traced.end_s or traced.start_s
        self.answer_id = traced.answer_id
        self.ids, self.parents, self.tracers = {traced.id}, {parent}, {tracer}

    @property
    def gaps(self) -> tuple[bool, bool, int]:
        return self.tokens[0] is None, "prompt" in self.call.lacks, len(self.call.lacks)

    def is_twin(self, other: _Held) -> bool:
        """One tracer's calls are never twins unless one is inside the other: an app may send many alike."""
        is_counted = self.tokens[0] is not None and other.tokens[0] is not None
        if is_counted and self.tokens != other.tokens:
            return False
        if not (self.ids.isdisjoint(other.parents) and self.parents.isdisjoint(other.ids)):
            return True
        overlaps = self.start_s < other.end_s and other.start_s < self.end_s
        is_one_answer = bool(self.answer_id) and self.answer_id == other.answer_id
        return is_counted and (overlaps or is_one_answer) and self.tracers.isdisjoint(other.tracers)


class TracerLog(LogFormat):
    def __init__(self) -> None:
        self._held: deque[_Held] = deque()

    def once(self, traced: Traced, *, parent: str, tracer: str, is_repeat: bool = False) -> list[LoggedCall]:
        """Holds the call back, and gives an earlier one. Of twins, the one that lacks less is kept.

        With `is_repeat`, the call is known to be counted already.
        """
        new = _Held(traced, parent, tracer)
        if twin := next(filter(new.is_twin, reversed(self._held)), None):
            if new.gaps < twin.gaps:
                twin.call, twin.tokens = new.call, new.tokens
            twin.ids |= new.ids
            twin.parents |= new.parents
            twin.tracers |= new.tracers
        elif not is_repeat:
            self._held.append(new)
        return [self._held.popleft().call] if len(self._held) > _HELD_CALLS else []

    def last_calls(self) -> Iterable[LoggedCall]:
        return [held.call for held in self._held]
