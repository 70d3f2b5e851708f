"""What each call adds to its conversation. A prompt repeats its history, which is shown only once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from cuemark.prompt_cache.audit.steps import Step
from cuemark.prompt_cache.labels import Shown, labelled, tool_call_text, tool_name
from cuemark.prompt_cache.prompts import Prompt, shared
from cuemark.providers.base import ToolCall
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import OTHER
from cuemark.wire.jsonio import as_text, dig


class Line(NamedTuple):
    role: str
    text: str
    style: Literal["", "note", "changed", "answer", "error"] = ""


def _prompt_lines(prompt: Prompt, previous: Shown | None, is_break: bool) -> Iterator[Line]:
    blocks, old = prompt.blocks, previous.prompt.blocks if previous else []
    common = shared(old, blocks)
    repeated, new, last_repeated = Counter(old[common:]), [], common
    for at in range(common, len(blocks)):
        if repeated[blocks[at]]:
            repeated[blocks[at]] -= 1
            last_repeated = at
        else:
            new.append(at)
    if previous:
        yield Line("", f"Continues call {previous.index}", "note")
    if any(blocks[at].role == "tools" for at in new):
        # Only names: the definition of a remote tool holds its credentials.
        names = ", ".join(tool_name(block) for block in blocks if block.role == "tools")
        yield Line("tools", names, "changed" if is_break else "")
    for at in new:
        block = blocks[at]
        is_changed = is_break and at <= max(last_repeated, prompt.head - 1)
        is_echo = previous and previous.answered(block)
        if block.role not in ("setting", "tools") and (is_changed or not is_echo):
            yield Line(*labelled(block), "changed" if is_changed else "")


def _answer_lines(call: Call, text: str, tool_calls: list[ToolCall]) -> Iterator[Line]:
    if text:
        yield Line("answer", text, "answer")
    for tool in tool_calls:
        yield Line("tool call", tool_call_text(tool.name, tool.arguments), "answer")
    for event in call.events[-2:]:  # a stream's error is its last event, or comes just before that
        if error := event.get("error") or (call.status >= 400 and event.get("message")):
            yield Line("error", as_text(dig(error, "message") or error), "error")


def of_calls(calls: Sequence[Call], steps: dict[int, Step]) -> Iterator[list[Line]]:
    """The lines of each call. A call that is not to an LLM has none."""
    latest: dict[int, Shown] = {}
    for index, call in enumerate(calls):
        if call.endpoint.api is OTHER and not call.endpoint.known:
            yield []
            continue
        text, tool_calls = call.text, call.tool_calls
        lines: list[Line] = []
        if step := steps.get(index):
            previous = latest.get(step.conversation)
            is_break = bool(previous) and any(finding.is_break for finding in step.findings)
            lines += _prompt_lines(step.turn.sent, previous, is_break)
            latest[step.conversation] = Shown(index, step.turn.sent, text, tool_calls)
        yield [*lines, *_answer_lines(call, text, tool_calls)]
