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

from cuemark.llm.apis.base import Usage
from cuemark.llm.apis.reading import last
from cuemark.llm.blocks import Block
from cuemark.llm.calls import Call, fetched_id
from cuemark.llm.llm_calls import CallKind
from cuemark.llm.prompts import shared, tool_description, tool_name
from cuemark.prompt_cache.assertions import PromptCache, steps_of
from cuemark.prompt_cache.steps import Step
from cuemark.review import answers
from cuemark.review.parts import Part, read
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
    faults: list[str] = field(default_factory=list)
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
        return replace(usage, output_tokens=None) if self.faults and not self.answer else usage

    @property
    def notes(self) -> list[tuple[str, str]]:
        """What else a reader should know of the call, each with a label."""
        call, excuses = self.call, self.call.excuses
        stop = answers.early_stop(call)
        kinds = ", ".join(sorted({kind for excuse in excuses for kind in excuse.kinds}))
        reasons = dict.fromkeys(excuse.reason for excuse in excuses if excuse.reason)
        notes = [
            ("stopped", stop and f"early: {stop}"),
            ("pending", "at the provider, so a later call must fetch the answer" * answers.is_pending(call)),
            ("accepted", "for an earlier request, so the model never saw this one" * call.accepted),
            ("scripted", "by the test, with simulated usage and timing" * call.scripted),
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


def settings_of(call: Call) -> dict[str, Any]:
    """The fields of a request that are not its prompt."""
    body = call.request.json
    layout = call.api.layout(body, call.provider, call.model or "")
    hidden = {"model", *(s.path for s in (layout.sections if layout else ()) if s.kind != "setting")}
    if call.api.is_socket:  # `send` and `after` are cuemark's own fields
        body = body | last(
            one for one in jsonio.objects(body.get("send")) if one.get("type") == "response.create"
        )
        hidden |= {"send", "after", "type", "event_id"}
    # Bedrock keeps the tools and the tool choice in one field.
    rest = {
        name: {inner: item for inner, item in value.items() if f"{name}.{inner}" not in hidden}
        if isinstance(value, dict)
        else value
        for name, value in sorted(body.items())
        if name not in hidden
    }
    return {name: value for name, value in rest.items() if value != {}}


def _line(part: Part, role: str) -> Line:
    return Line(role if part.kind == "text" else part.kind, part.text, part.name, part.id)


def _lines_of(block: Block) -> list[Line]:
    if block.role == "setting":
        return []
    if block.role == "tools":
        return [Line("tool", tool_description(block), tool_name(block))]
    return [_line(part, block.role) for part in read(block.value, is_result=block.role == "tool")]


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

    def add_prompt(self, exchange: ShownCall, step: Step) -> None:
        self._read[step], exchange.has_prompt = exchange, True
        blocks = self._news(exchange, step)
        if (settings := settings_of(exchange.call)) != self._settings:
            given = (f"{name}={jsonio.as_text(value)}" for name, value in settings.items())
            self._settings, exchange.new_settings = settings, ", ".join(given) or "(none)"
        said = self._said(exchange.earlier) if exchange.earlier and exchange.relation == "continues" else []
        # The tool calls that have no result yet, each with the id by which this prompt knows it.
        waiting = {line: line.id for line in said if line.label == "tool call"}
        for block, is_changed in blocks:
            is_sent_back = block.role == "assistant" and not is_changed
            for line in _lines_of(block):
                line.is_changed = is_changed
                echoed = next((one for one in said if _is_echo(line, one)), None) if is_sent_back else None
                if line.label.endswith(" call"):
                    self._names[line.id], waiting[echoed or line] = line.name, line.id
                    said = [one for one in said if one is not echoed]  # two calls may be alike
                elif line.label.endswith(" result") and not echoed:
                    self._pair(line, waiting, may_move=not (is_changed or exchange.index is None))
                # A signature alone says nothing that the answer has not shown.
                if not echoed and (line.content or line.label != "thinking"):
                    exchange.prompt.append(line)

    def _said(self, exchange: ShownCall) -> list[Line]:
        id = exchange.call.api.response_id(exchange.call.events)
        return self._fetched.get(str(id), exchange.answer).copy()

    def _news(self, exchange: ShownCall, step: Step) -> list[tuple[Block, bool]]:
        earlier, blocks = step.previous or step.twin, step.turn.prompt.blocks
        if earlier and not self._is_full:
            old = earlier.turn.prompt.blocks
            common = shared(old, blocks)
            if step.previous and not step.turn.is_separate:
                exchange.earlier = self._read[earlier]
                exchange.relation = "repeats" if old == blocks else "continues"
                return _added(step, earlier)
            if any(block.size for block in blocks[:common]):
                exchange.earlier = self._read[earlier]
                exchange.relation = "repeats" if old == blocks else "begins like"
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


def _exchange(index: int | None, call: Call) -> ShownCall:
    if index is None:
        return ShownCall(index=None, call=call)
    call = answers.as_seen(call)
    parts = [] if CallKind.of(call) is CallKind.OTHER else answers.answer_of(call)
    answer = [_line(part, "answer") for part in parts]
    return ShownCall(index=index, call=call, answer=answer, faults=answers.faults_of(call))


def transcript(
    calls: Sequence[Call],
    audit: PromptCache,
    missed: Sequence[MissedCall] = (),
    *,
    is_full: bool = False,
) -> list[ShownCall]:
    """`audit` is of `calls`, and says which continues which. `is_full` gives every prompt whole."""
    exchanges = {call: _exchange(index, call) for index, call in enumerate(calls)}
    order = list(calls)
    for call, place, miss in reversed(missed):
        if call not in exchanges:  # otherwise it was answered, and the app read past what was recorded
            exchanges[call] = _exchange(None, call)
            order.insert(place, call)
        exchanges[call].miss = str(miss)
    fetched = {id: one.answer for one in exchanges.values() if one.answer and (id := fetched_id(one.call))}
    reader = _TranscriptReader(is_full, fetched)
    for at, step in steps_of(audit if len(order) == len(calls) else PromptCache(order)).items():
        reader.add_prompt(exchanges[order[at]], step)
    return [exchanges[call] for call in order]
