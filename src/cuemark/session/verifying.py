"""`record="verify"`: a replay in which each call to a model is also sent, and the two answers compared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cuemark import real_clock
from cuemark.errors import Drift
from cuemark.llm.answers import drift
from cuemark.llm.answers.drift import Check
from cuemark.llm.calls import Call
from cuemark.prompt_cache.assertions import PromptCache, steps_of
from cuemark.prompt_cache.rules.short_reads import simulate
from cuemark.session.call_log import CallLog
from cuemark.session.clock import virtual
from cuemark.session.decisions import Play, RecordThenPlay
from cuemark.session.record.answered import Checked, Outcome
from cuemark.session.record.recorder import Recorder
from cuemark.wire.messages import Response
from cuemark.wire.text import one_line, shown_path

_SHOWN = 6
_WIDTH = 240
_LEAST_CACHE_TOKENS = 128  # below this, a chat template or the size of a cache block explains a loss
_SOCKET = Check("unverified", 'a WebSocket is only replayed. Give its test record="none"')


@dataclass(frozen=True, slots=True)
class _Asked:
    index: int  # among the cassette's calls
    recorded: Call
    recorder: Recorder
    is_alone: bool  # every earlier call had been answered, and so could be in the provider's cache

    def checks(self) -> list[Check]:
        if not self.recorder.has_ended:
            return [Check("unverified", "its answer was still arriving. Wait for the call in the test")]
        if self.recorder.abandoned:
            return [Check("unverified", self.recorder.abandoned)]
        return drift.compare(self.recorded, self.recorder.call)


def _lost_cache_reads(asked: list[_Asked]) -> tuple[int, Check] | None:
    """Either run may have found the cache warm or cold, so only what this run has put there is due.

    A provider may miss now and then, so it is the sum over the calls that counts.
    """
    if len(asked) < 2 or not any(one.recorded.usage.cache_read for one in asked):
        return None
    steps = steps_of(PromptCache([one.recorder.call for one in asked]))
    due, read = {}, 0
    for at, predicted in zip(steps, simulate(list(steps.values())), strict=True):
        one, usage = asked[at], asked[at].recorder.call.usage
        tokens = min(one.recorded.usage.cache_read or 0, predicted.cache_read or 0)
        if tokens >= _LEAST_CACHE_TOKENS and one.is_alone and usage.input_tokens is not None:
            due[one.index] = tokens
            read += min(tokens, usage.cache_read or 0)
    if read >= (total := sum(due.values())) / 2:
        return None
    return min(due), Check("drifted", f"cache reads fell to {read:,} tokens, from at least {total:,}")


class Verifier:
    def __init__(self, log: CallLog, outcome: Outcome) -> None:
        self._log, self._outcome = log, outcome
        self._asked: list[_Asked] = []  # since the last report
        self._skipped: list[tuple[int, Check]] = []
        self._reported = 0  # calls

    def ask_again(self, call: Call, answer: Response, play: Play) -> Play | RecordThenPlay:
        """`call` is the cassette's newest. `answer` is the recorded one, which no fault has changed."""
        index, recorded = len(self._log.calls) - 1, replace(call, response=answer)
        if skipped := drift.reason_not_to_send(recorded):
            self._skipped.append((index, skipped))
            return play
        live = Call(recorded.key, recorded.endpoint, recorded.request, tenant=recorded.tenant)
        live.recorded_at = real_clock.timestamp(real_clock.wall())
        recorder = Recorder(live, self._log.options, lambda call: None)
        virtual.hold_until(lambda: recorder.has_ended)
        is_alone = all(one.recorder.has_ended for one in self._asked)
        self._asked.append(_Asked(index, recorded, recorder, is_alone))
        return RecordThenPlay(recorder, lambda: play.player, hidden=(Exception,))

    def _checks(self) -> dict[int, list[Check]]:
        asked, self._asked = self._asked, []
        checks = {one.index: one.checks() for one in asked}
        if lost := _lost_cache_reads(asked):
            index, check = lost
            checks[index] = [check, *(other for other in checks[index] if other.result == "drifted")]
        while self._skipped:
            index, check = self._skipped.pop()
            checks[index] = [check]
        calls = self._log.calls
        checks |= {i: [_SOCKET] for i in range(self._reported, len(calls)) if calls[i].endpoint.api.is_socket}
        self._reported = len(calls)
        return dict(sorted(checks.items()))

    def report(self, command: str, *, is_last: bool) -> Drift | None:
        """Note the calls since the last report in the outcome. Returns what should fail the test."""
        if not is_last and not all(one.recorder.has_ended for one in self._asked):
            return None
        if not (checks := self._checks()):
            return None
        scrub, where = self._log.scrubber(), shown_path(self._log.path)
        lines: dict[str, list[str]] = {"drifted": [], "unverified": []}
        for index, found in checks.items():
            told = [one_line(scrub(check.what), _WIDTH) for check in found if check.what]
            self._outcome.checked.append(Checked(result=found[0].result, what=told, where=where))
            lines.get(found[0].result, []).extend(f"  call {index}: {what}" for what in told)
        message = []
        if lines["drifted"]:
            message += [f"The provider has drifted from {where}:", *_first(lines["drifted"])]
            message.append(f"If the app copes with that: {command}")
        if lines["unverified"]:
            message += [f"Could not verify {where}:", *_first(lines["unverified"])]
        return Drift("\n".join(message), path=self._log.path) if message else None


def _first(lines: list[str]) -> Iterator[str]:
    yield from lines[:_SHOWN]
    if len(lines) > _SHOWN:
        yield f"  and {len(lines) - _SHOWN} more"
