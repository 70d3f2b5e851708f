"""From calls to marks and findings.

A break is read from the requests alone. Usage only places the mark and prices the loss: on replay
it is what was recorded, whatever the app now sends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from cuemark.prompt_cache.audit import markers
from cuemark.prompt_cache.audit.causes import explain
from cuemark.prompt_cache.audit.conversations import Conversations, Turn
from cuemark.prompt_cache.audit.misses import add_misses
from cuemark.prompt_cache.audit.steps import Step, scope
from cuemark.prompt_cache.prompts import PromptReader
from cuemark.providers.base import Usage
from cuemark.providers.calls import PENDING, Call


class Audit:
    """Follows a growing list of calls. Each request and each response is read once."""

    def __init__(self, calls: Sequence[Call], scrub: Callable[[str], str]) -> None:
        self._calls = calls
        self._scrub = scrub
        self._reader = PromptReader()
        self._scopes: dict[tuple[str, ...], Conversations] = defaultdict(Conversations)
        self._turns: list[Turn] = []
        self._seen = 0
        self._ended = 0
        self._steps: list[Step] = []

    def steps(self) -> list[Step]:
        for call in self._calls[self._seen :]:
            if prompt := self._reader.of_call(call):
                self._turns.append(self._scopes[scope(call)].add(self._seen, call, prompt))
            self._seen += 1
        ended = sum(turn.call.response is not PENDING for turn in self._turns)
        if ended != self._ended or len(self._steps) < len(self._turns):
            self._steps, self._ended = self._judge(), ended
        return self._steps

    def _judge(self) -> list[Step]:
        steps: dict[Turn, Step] = {}
        latest: list[Step] = []  # of each conversation
        told: set[tuple[int, str]] = set()
        for turn in self._turns:
            previous = steps[earlier] if (earlier := turn.previous) else None
            joins = previous and latest[previous.conversation] is previous and not turn.borrowed
            number = previous.conversation if previous and joins else len(latest)
            usage = Usage() if turn.call.response is PENDING else turn.prompt.usage_of(turn.call)
            step = steps[turn] = Step(turn, usage, previous, number)
            latest[number : number + 1] = [step]
            self._advance(step)
            for finding in markers.check(step):
                if (number, finding.kind) not in told:
                    told.add((number, finding.kind))
                    step.findings.append(finding)
        found = list(steps.values())
        add_misses(found)
        for step in found:
            step.findings = [replace(finding, conversation=step.conversation) for finding in step.findings]
        return found

    def _advance(self, step: Step) -> None:
        turn, previous, usage = step.turn, step.previous, step.usage
        prompt = turn.prompt
        if previous:
            step.mark, step.confirmed = previous.mark, previous.confirmed
            step.counts = [*dict.fromkeys(previous.counts)]  # a repeated request repeats its count
            if turn.change is None:
                step.counts += _after_answer(previous, turn)
                step.findings += markers.compare(previous, step)
            else:
                self._add_break(step, previous, turn.change)
        if prompt.rules.markers_only:
            limit = len(prompt.blocks) if turn.change is None else turn.change
            kept = (at for at in previous.stored if at <= limit) if previous else ()
            step.stored = tuple({*kept, *prompt.writes})
        read = usage.cache_read or 0
        step.mark, step.confirmed = max(step.mark, read), max(step.confirmed, read)
        if usage.input_tokens:
            step.counts.append((prompt.offsets[-1], usage.input_tokens))
        # A read with no write may have ended at an earlier marker, unless the markers have not moved.
        reached = usage.cache_write or (read and previous and previous.turn.prompt.writes == prompt.writes)
        if prompt.rules.markers_only and prompt.writes and reached:
            step.counts.append((prompt.offsets[prompt.writes[-1]], read + (usage.cache_write or 0)))

    def _add_break(self, step: Step, previous: Step, position: int) -> None:
        old = previous.turn.prompt
        change = explain(old, step.turn.prompt, position, self._scrub)
        kept = change.offset
        if old.rules.markers_only and old.writes:  # a read can only end where something was written
            kept = old.offsets[max((at for at in previous.stored if at <= position), default=0)]
        mark = previous.confirmed
        stored = max(mark, previous.tokens(old.writes[-1]) if old.writes else 0)
        was_stored = stored >= old.rules.minimum_tokens or mark or previous.usage.cache_write
        step.findings.append(
            replace(
                change.finding,
                call=step.turn.index,
                previous=previous.turn.index,
                tokens_lost=max(0, stored - previous.estimate.tokens(kept)) if was_stored else 0,
                mark_tokens=mark,
                before_mark=previous.estimate.is_before(change.offset, mark),
                estimated=previous.estimate.is_estimate(change.offset, mark),
            )
        )
        step.counts = [count for count in step.counts if count[0] <= change.offset]
        if step.findings[-1].before_mark:
            step.confirmed = 0


def _after_answer(previous: Step, turn: Turn) -> list[tuple[int, int]]:
    """The count up to the end of the previous answer, which a server may have cached as it wrote it."""
    usage, prompt = previous.usage, turn.prompt
    start = end = len(previous.turn.prompt.blocks)
    while end < len(prompt.blocks) and prompt.blocks[end].role == "assistant":
        end += 1
    size = prompt.offsets[end] - prompt.offsets[start]
    # More tokens than that were thinking, which the history does not hold.
    if usage.input_tokens and usage.output_tokens and 2 * usage.output_tokens <= size:
        return [(prompt.offsets[end], usage.input_tokens + usage.output_tokens)]
    return []
