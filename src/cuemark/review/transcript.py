"""Calls as a person reads them, for `show`, `diff` and the report.

A prompt repeats its history, so each call has only what it adds. The answer that a later prompt sends
back is not shown again, and a tool's result is shown under the call that asked for it. Nothing here is
scrubbed: whoever prints the calls of a running test must do that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cuemark.llm.calls import Call, fetched_id
from cuemark.llm.conversation.prompts import Block, shared
from cuemark.llm.conversation.values import Part, Usage
from cuemark.llm.generations import answer_of, settings_of
from cuemark.llm.llm_calls import CallKind
from cuemark.llm.totals import is_counted, with_aside
from cuemark.prompt_cache.assertions import PromptCache, steps_of
from cuemark.prompt_cache.steps import Step
from cuemark.review import outcomes
from cuemark.session.call_log import MissedCall
from cuemark.wire import jsonio
from cuemark.wire.protocols import grpc

Relation = Literal["continues", "repeats", "begins like"]


@dataclass(eq=False, slots=True)
class Line:
    """`label` is a role, "answer", "tool" for a definition, or a kind of `Part`."""

    label: str
    content: str
    name: str = ""  # of a tool
    id: str = ""  # of a tool call
    is_changed: bool = False  # an earlier prompt had something else here
    result: Line | None = None  # of a tool call
    is_under_its_call: bool = False

    @property
    def text(self) -> str:
        if self.label.endswith(" call"):
            return f"{self.name}({self.content})"
        if self.label == "thinking" and not self.content:
            return "(the provider does not reveal it)"
        return ": ".join(filter(None, [self.name, self.content])) or "(empty)"


@dataclass(eq=False, kw_only=True)
class ShownCall:
    """One call. `index` is its place in the cassette's calls, where a call that missed has none."""

    index: int | None
    call: Call  # as the app saw it
    has_prompt: bool = False
    relation: Relation | None = None
    earlier: ShownCall | None = None
    new_settings: str = ""  # empty if they are those of the call before
    prompt: list[Line] = field(default_factory=list)
    answer: list[Line] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    miss: str = ""

    @property
    def link(self) -> str:
        """Such as "continues call 0"."""
        if self.earlier is None:
            return ""
        index = self.earlier.index
        return f"{self.relation} a missed call" if index is None else f"{self.relation} call {index}"

    @property
    def usage(self) -> Usage:
        """A stream's first event may count output that never came."""
        usage = self.call.usage
        return replace(usage, output_tokens=None) if self.failures and not self.answer else usage

    @property
    def notes(self) -> list[tuple[str, str]]:
        """What else a reader should know of the call, each with a label."""
        call, excuses = self.call, self.call.excuses
        stop = outcomes.early_stop(call)
        kinds = ", ".join(sorted({kind for excuse in excuses for kind in excuse.kinds}))
        reasons = dict.fromkeys(excuse.reason for excuse in excuses if excuse.reason)
        notes = [
            ("stopped", stop and f"early: {stop}"),
            ("pending", "at the provider, so a later call must fetch the answer" * outcomes.is_pending(call)),
            ("accepted", "for an earlier request, so the model never saw this one" * call.accepted),
            ("similar", "to a recorded prompt, so the model never saw this one" * call.similar),
            ("scripted", "by the test, with simulated usage and timing" * call.scripted),
            ("aside", "by the test, so it is in no total and no check of the prompt cache" * call.aside),
            *(("expected", f"a break: {reason}") for reason in reasons),
            ("allowed", kinds and f"breaks: {kinds}"),
        ]
        return [(label, text) for label, text in notes if text]

    @property
    def transport(self) -> str:
        """Empty for plain HTTP."""
        if self.call.response.turn or self.call.request.url.startswith(("ws:", "wss:")):
            return "WebSocket turn"
        return "gRPC" if grpc.is_call(self.call.request) else ""


def in_reading_order(lines: list[Line]) -> Iterator[Line]:
    for line in lines:
        if not line.is_under_its_call:
            yield line
        if line.result:
            yield line.result


def _line(part: Part, role: str) -> Line:
    return Line(role if part.kind == "text" else part.kind, part.text, part.name, part.id)


def _arguments(line: Line) -> bytes:
    parsed = jsonio.parse(line.content.encode(errors="replace") or b"{}")
    return jsonio.dump(line.content if parsed is None else parsed, sort=True)


def _is_echo(line: Line, said: Line) -> bool:
    """Whether a prompt's `line` sends `said` back. SDKs split texts, and give calls ids of their own."""
    if line.label == "assistant":
        return said.label in ("answer", "refusal", "thinking") and line.content.strip() in said.content
    if line.label != said.label:
        return False
    if line.label in ("thinking", "refusal"):
        return line.content.strip() in said.content
    if line.label == "tool call":
        return line.name == said.name and _arguments(line) == _arguments(said)
    return line.label == "media" or line.id == said.id


def _added(step: Step, earlier: Step) -> list[tuple[Block, bool]]:
    """The blocks that `earlier` did not have, and whether each stands where it had another."""
    prompt, old = step.turn.prompt, earlier.turn.prompt.blocks
    common = shared(old, prompt.blocks)
    repeated, added, end = Counter(old[common:]), [], prompt.head
    for at, block in enumerate(prompt.blocks[common:], common):
        if repeated[block]:
            repeated[block] -= 1
            end = at
        else:
            added.append(at)
    is_edited = common < len(old)
    return [(prompt.blocks[at], is_edited and (at < end or at == step.change)) for at in added]


class _TranscriptReader:
    def __init__(self, is_full: bool, fetched: dict[str, list[Line]]) -> None:
        self._is_full = is_full
        self._fetched = fetched  # answers that came in a later call, by their id
        self._settings: dict[str, Any] = {}
        self._read: dict[Step, ShownCall] = {}
        self._names: dict[str, str] = {}  # of tools, by the id of a call

    def add_prompt(self, shown: ShownCall, step: Step) -> None:
        self._read[step], shown.has_prompt = shown, True
        blocks = self._news(shown, step)
        known = step.previous or step.twin if shown.earlier else None
        if not known or known.turn.prompt.uncached != step.turn.prompt.uncached:
            blocks = [(block, False) for block in step.turn.prompt.uncached] + blocks
        if (settings := settings_of(shown.call)) != self._settings:
            given = (f"{name}={jsonio.as_text(value)}" for name, value in settings.items())
            self._settings, shown.new_settings = settings, ", ".join(given) or "(none)"
        said = self._said(shown.earlier) if shown.earlier and shown.relation == "continues" else []
        # The tool calls that have no result yet, each with the id by which this prompt knows it.
        waiting = {line: line.id for line in said if line.label == "tool call"}
        for block, is_changed in blocks:
            is_sent_back = block.role == "assistant" and not is_changed
            for line in (_line(part, block.role) for part in block.parts):
                line.is_changed = is_changed
                echoed = next((one for one in said if _is_echo(line, one)), None) if is_sent_back else None
                if line.label.endswith(" call"):
                    self._names[line.id], waiting[echoed or line] = line.name, line.id
                    said = [one for one in said if one is not echoed]  # two calls may be alike
                elif line.label.endswith(" result") and not echoed:
                    self._pair(line, waiting, may_move=not (is_changed or shown.index is None))
                # A signature alone says nothing that the answer has not shown.
                if not echoed and (line.content or line.label != "thinking"):
                    shown.prompt.append(line)

    def _said(self, shown: ShownCall) -> list[Line]:
        return self._fetched.get(answer_of(shown.call).id or "", shown.answer).copy()

    def _news(self, shown: ShownCall, step: Step) -> list[tuple[Block, bool]]:
        earlier, blocks = step.previous or step.twin, step.turn.prompt.blocks
        if earlier and earlier in self._read and not self._is_full:  # a batch's items are not shown
            old = earlier.turn.prompt.blocks
            common = shared(old, blocks)
            if step.previous and not step.turn.is_separate:
                shown.earlier = self._read[earlier]
                shown.relation = "repeats" if old == blocks else "continues"
                return _added(step, earlier)
            if any(block.size for block in blocks[:common]):
                shown.earlier = self._read[earlier]
                shown.relation = "repeats" if old == blocks else "begins like"
                return [(block, False) for block in blocks[common:]]
        return [(block, False) for block in step.turn.sent.blocks]

    def _pair(self, result: Line, waiting: dict[Line, str], *, may_move: bool) -> None:
        """By id. Gemini and Ollama may give none, and then the name and the order decide."""
        by_id = (call for call, id in waiting.items() if id and id == result.id)
        unnumbered = (call for call, id in waiting.items() if not (id and result.id))
        call = next(by_id, None) or next((one for one in unnumbered if result.name in ("", one.name)), None)
        if call is None:
            result.name = result.name or (result.id and self._names.get(result.id, ""))
            return
        del waiting[call]
        result.name = call.name
        if may_move and call.result is None:
            call.result, result.is_under_its_call = result, True


def _shown_call(index: int | None, call: Call) -> ShownCall:
    if index is None:
        return ShownCall(index=None, call=call)
    call = outcomes.as_seen(call)
    parts = [] if CallKind.of(call) is CallKind.OTHER else answer_of(call).parts
    answer = [_line(part, "answer") for part in parts]
    return ShownCall(index=index, call=call, answer=answer, failures=outcomes.failures_of(call))


def transcript(
    calls: Sequence[Call],
    audit: PromptCache,
    missed: Sequence[MissedCall] = (),
    *,
    is_full: bool = False,
) -> list[ShownCall]:
    """`audit` is of `calls`, and says which continues which. `is_full` gives every prompt whole."""
    shown_calls = {call: _shown_call(index, call) for index, call in enumerate(calls)}
    order = list(calls)
    for call, place, miss in reversed(missed):
        if call not in shown_calls:  # otherwise it was answered, and the app read past what was recorded
            shown_calls[call] = _shown_call(None, call)
            order.insert(place, call)
        shown_calls[call].miss = str(miss)
    fetched = {id: one.answer for one in shown_calls.values() if one.answer and (id := fetched_id(one.call))}
    reader = _TranscriptReader(is_full, fetched)
    steps = steps_of(audit if len(order) == len(calls) else PromptCache(order))
    if aside := [at for at, call in enumerate(order) if not is_counted(call)]:  # they continue each other
        apart = PromptCache(with_aside(order[at] for at in aside))
        steps |= {aside[at]: step for at, step in steps_of(apart).items()}
    for at, step in sorted(steps.items()):
        reader.add_prompt(shown_calls[order[at]], step)
    return [shown_calls[call] for call in order]
