"""From calls to marks and findings.

A verdict changes only when the call's response ends, or when a later call shows that it was
independent. Then the calls from that one on are judged again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from cuemark.llm.batches import Batches, is_about_a_batch
from cuemark.llm.calls import PENDING, Call
from cuemark.llm.conversation.messages import Generation
from cuemark.llm.generations import generation_of
from cuemark.llm.reading.prompts import PromptReader
from cuemark.llm.totals import is_counted
from cuemark.prompt_cache.conversations import Conversations
from cuemark.prompt_cache.findings import Finding
from cuemark.prompt_cache.rules.breaks import HAND_OFF, explain, is_hand_off
from cuemark.prompt_cache.rules.markers import marker_faults
from cuemark.prompt_cache.rules.short_reads import short_read, uncached_text
from cuemark.prompt_cache.steps import PromptedCall, Step

_SIDE_CALLS = 16  # of one call's children, how many may turn out to be independent
_SHORTENING = ("sliding-window", "dropped", "rewrite", "reasoning")
_OF_A_LOSS = ("missing-marker", "lookback")  # in a log, these count only where its counts show the loss


class Audit:
    """Follows a growing list of calls. Each request and each response is read once.

    A call that is known only from a log is given as a `Generation`. `indexes` has the number of each
    call, where that is not its place in `calls`. The first `judged` calls were judged by another audit.
    """

    def __init__(
        self,
        calls: Sequence[Call | Generation],
        scrub: Callable[[str], str],
        indexes: Sequence[int] = (),
        judged: int = 0,
    ) -> None:
        self._calls, self._indexes, self._judged = calls, indexes, judged
        self._scrub = scrub
        self._start()

    def _start(self) -> None:
        self._reader = PromptReader()
        self._batches = Batches()
        self._awaited: list[Call] = []  # in flight, and they may bring items that belong before later calls
        self._scopes: dict[tuple[str, ...], Conversations] = defaultdict(Conversations)
        self._turns: list[PromptedCall] = []
        self._seen = 0
        self._in_flight: list[PromptedCall] = []
        self._told: dict[Hashable, int] = {}  # what is said once, with the position at which it was
        self._steps: list[Step] = []
        self._findings: list[Finding] = []

    def steps(self) -> list[Step]:
        self._update()
        return self._steps

    def findings(self) -> list[Finding]:
        self._update()
        return self._findings

    def _update(self) -> None:
        if any(call.response is not PENDING for call in self._awaited):
            self._start()
        changed = [turn for turn in self._in_flight if turn.answer.has_ended]
        for turn in self._read():
            if (parent := turn.parent) and parent.goes_on:
                children = (self._turns[position] for position in parent.children[-_SIDE_CALLS:])
                changed += filter(self._is_withdrawn, [parent, *children])
        self._in_flight = [turn for turn in self._in_flight if not turn.answer.has_ended]
        if changed:
            self._forget_from(min(changed, key=lambda turn: turn.position))
        for turn in self._turns[len(self._steps) :]:
            self._judge(turn)

    def _read(self) -> Iterator[PromptedCall]:
        for call in self._calls[self._seen :]:
            for generation in [call] if isinstance(call, Generation) else self._generations(call):
                index = self._indexes[self._seen] if self._indexes else self._seen
                turn = PromptedCall(
                    len(self._turns), index, generation, generation.prompt, self._seen < self._judged
                )
                self._scopes[*generation.scope, generation.transcript].add(turn)
                self._turns.append(turn)
                if not turn.answer.has_ended:
                    self._in_flight.append(turn)
                yield turn
            self._seen += 1

    def _generations(self, call: Call) -> list[Generation]:
        """Its own, or those of the items whose results it fetches. Those that read least ran first."""
        if not is_counted(call):
            return []
        if call.response is PENDING and is_about_a_batch(call):
            self._awaited.append(call)
        items = [item.call for item in self._batches.add(self._seen, call)]
        items.sort(key=lambda item: item.usage.cache_read or 0)
        return [found for one in items or [call] if (found := generation_of(one, self._reader))]

    def _is_withdrawn(self, turn: PromptedCall) -> bool:
        """Whether `turn` was judged against a call of which it has since proved independent."""
        has_step = turn.position < len(self._steps)
        return has_step and not turn.previous and self._steps[turn.position].previous is not None

    def _forget_from(self, turn: PromptedCall) -> None:
        self._steps = self._steps[: turn.position]
        self._findings = [finding for step in self._steps for finding in step.findings]
        self._told = {said: at for said, at in self._told.items() if at < turn.position}

    def _is_news(self, said: Hashable, turn: PromptedCall) -> bool:
        """Whether `turn` is the first call of which this is said."""
        return self._told.setdefault(said, turn.position) == turn.position

    def _judge(self, turn: PromptedCall) -> None:
        previous = turn.previous
        joins = bool(previous and not turn.is_separate and self._is_news(previous, turn))
        self._steps.append(step := Step(turn, self._steps, joins))
        for other in step.sources:
            if other.usage.cache_write and not other.is_reused:
                other.is_reused = other is step.previous or step.stored_by(other) == other.stored_tokens
        for finding, about in self._losses(step):
            said = turn.answer.cache_diagnostics if step.has_ended else None
            finding = replace(
                finding, conversation=step.conversation, diagnostics=(said and self._scrub(said)) or ""
            )
            step.losses.append(finding)
            if finding.kind in _SHORTENING and (old := step.previous) and not turn.is_separate:
                step.dropped_tokens += max(0, old.tokens(-1) - old.estimate.tokens(step.resent))
            if about is None or self._is_news((finding.kind, about), turn):
                step.findings.append(finding)
        self._findings += step.findings

    def _losses(self, step: Step) -> list[tuple[Finding, Hashable | None]]:
        """Each with what it is about, so that it is told once. None if it is about this call alone."""
        lacks = step.turn.generation.lacks or frozenset()
        if "prompt" in lacks:
            return [(found, None)] if (found := short_read(step)) and found.kind == "expired" else []
        if not step.is_measured and lacks & {"text", "markers"}:
            return []
        losses: list[tuple[Finding, Hashable | None]] = []
        is_lost = step.wasted_tokens or not step.is_measured
        if step.change is not None and is_lost and not _was_read_past(step):
            losses.append((_break(step, self._scrub), None))
        is_placed = not (step.stored_tokens and lacks & {"system", "text"})  # else a marker may be unseen
        losses += [
            one for one in marker_faults(step) if (is_lost and is_placed) or one[0].kind not in _OF_A_LOSS
        ]
        if not losses and (found := short_read(step)):
            losses.append((found, step.turn.generation.batch or None))
        if found := uncached_text(step):
            losses.append((found, step.turn.head))
        return losses


def _was_read_past(step: Step) -> bool:
    """Whether a log's counts show that the provider read on past the change, so the logger made that."""
    if not step.is_measured or (step.turn.generation.lacks or frozenset()) & {"system", "tools"}:
        return False
    before = step.estimate.tokens(max(step.common, step.readable))  # another variant may be stored too
    return (step.usage.cache_read or 0) - before > step.dip + (step.tokens(-1) - before) // 4 + before // 4


def rescrubbed(step: Step, finding: Finding, scrub: Callable[[str], str]) -> Finding:
    """A finding of an audit that did not scrub. Its excerpts are cut anew, as a cut can halve a secret."""
    if finding.is_break:
        finding = replace(
            _break(step, scrub), conversation=finding.conversation, diagnostics=finding.diagnostics
        )
    cause, path, diagnostics = map(scrub, (finding.cause, finding.path, finding.diagnostics))
    return replace(finding, cause=cause, path=path, diagnostics=diagnostics)


def _break(step: Step, scrub: Callable[[str], str]) -> Finding:
    previous = step.previous
    assert previous and step.change is not None
    old, mark, estimate = previous.turn.prompt, previous.confirmed, previous.estimate
    turn, answer = step.turn, previous.turn.clues
    change = explain(old, turn.prompt, step.change, scrub, answer=answer, is_separate=turn.is_separate)
    if not turn.is_separate and step.change <= old.head and is_hand_off(old, turn.prompt):
        change = replace(change, kind="hand-off", cause=HAND_OFF)
    kept = step.readable if old.writes else step.common
    end = old.writes[-1] if old.writes else len(old.blocks)
    stored_bytes = step.resent if step.turn.is_separate else old.offsets[end]
    stored = max(mark, estimate.tokens(stored_bytes) if old.writes else 0)
    was_stored = stored >= old.rules.minimum_tokens or mark or previous.usage.cache_write
    return replace(
        change,
        call=step.turn.index,
        previous=previous.turn.index,
        tokens_lost=max(0, min(stored, step.tokens(-1)) - estimate.tokens(kept)) if was_stored else 0,
        share_lost=max(0, stored_bytes - kept) / old.offsets[-1],
        mark_tokens=mark,
        before_mark=step.is_before_mark,
        estimated=estimate.is_estimate(step.common, mark),
    )
