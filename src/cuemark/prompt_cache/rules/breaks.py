"""What probably made a prompt stop extending an earlier one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cuemark.llm.conversation.prompts import Block, Prompt, shared
from cuemark.prompt_cache.comparing import (
    common_prefix_bytes,
    has_same_examples,
    sentences,
    system_text,
    words,
)
from cuemark.prompt_cache.evidence import Tracer, inputs, last_answer
from cuemark.prompt_cache.findings import Finding, FindingKind
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text
from cuemark.wire.patterns import DATE, ID, TIME
from cuemark.wire.text import common_ends, excerpts, one_line

_NEARBY = 64
_ABSENT = "(nothing)"
_THOUGHT = re.compile(r"<(think|thinking|thought|reasoning)>", re.I)


class BreakReason(NamedTuple):
    kind: FindingKind
    sentence: str


_MOVED = BreakReason(
    "moved-text", "this text moved to a later message, like a reminder that follows the newest one"
)
_REORDERED = BreakReason("reordered", "the same messages in another order")
_SLID = BreakReason("sliding-window", "the oldest turns were dropped, as by a sliding window")
_REASONING = BreakReason(
    "reasoning", "the model's earlier reasoning was sent back once, and is now left out or changed"
)
HAND_OFF = "the history was handed to another agent, which has a system prompt of its own"


def _leaf(old: Any, new: Any) -> tuple[str, Any, Any]:
    """The innermost values that hold the first difference, and the path to them."""
    path = ""
    while type(old) is type(new) and isinstance(old, dict | list) and len(old) == len(new):
        if isinstance(old, dict) and list(old) != list(new):
            break
        steps = old if isinstance(old, dict) else range(len(old))
        step = next(s for s in steps if jsonio.dump(old[s]) != jsonio.dump(new[s]))
        path += f"[{step}]" if isinstance(step, int) else f".{step}"
        old, new = old[step], new[step]
    return path, old, new


def _parsed(value: Any) -> Any:
    document = jsonio.parse(value.encode(errors="replace")) if isinstance(value, str) else None
    return document if isinstance(document, dict | list) else value


def _covers(pattern: re.Pattern[str], text: str, at: int) -> bool:
    found = pattern.finditer(text, max(0, at - _NEARBY), at + _NEARBY)
    return any(match.start() <= at <= match.end() for match in found)


def is_hand_off(old: Prompt, new: Prompt) -> bool:
    """Whether the call is another agent's: it has other instructions, and other tools if it has any."""
    before, after = system_text(old), system_text(new)
    tools = set(old.tool_names), set(new.tool_names)
    if not before or not after:
        return bool(before or after) and all(tools) and tools[0].isdisjoint(tools[1])
    if tools[0] != tools[1]:  # agents often share a preamble
        was, now = ({words(sentence) for sentence in sentences(text)} for text in (before, after))
        return bool(was - now and now - was)
    if tools[0] or sum(common_ends(before, after)) > 0.9 * max(len(before), len(after)):
        return False
    short, long = sorted(map(words, (before, after)), key=len)
    return 2 * len(short & long) <= len(short)


def _has_text(blocks: list[Block], text: str) -> bool:
    """Whether `text` is in one of the app's own blocks."""
    quoted = jsonio.dump(text)[1:-1]
    own = (block for block in blocks if block.role != "assistant")
    return len(text) > 3 and any(quoted in block.data or text == block.text for block in own)


def _is_within(part: list[Block], whole: list[Block]) -> bool:
    rest = iter(whole)
    return all(block in rest for block in part)


def _end_in(new: Prompt, old: Prompt, answer: Iterable[str]) -> int:
    """Where in the new prompt the old one ends, and what is new begins."""
    history = new.history
    weight, end = Tracer(history).of(old.history, answer, shared(old.history, history))
    if not weight:
        end = turn.start if (turn := last_answer(history)) else len(history)
    return new.head + end


def _rearranged(old: Prompt, new: Prompt, at: int, end: int) -> BreakReason | None:
    """A change to the order or number of the history's blocks."""
    was, rest = old.blocks[at:], new.blocks[at:]
    if (
        was[0].is_reasoning
        and was[0] not in rest
        and next((b in rest[:3] for b in was if not b.is_reasoning), True)
    ):
        return _REASONING
    if len(was) > 1 and Counter(was) == Counter(rest[: len(was)]):
        return _REORDERED
    now, added = new.blocks[at:end], new.blocks[max(at, end) :]
    if was[0].role in ("user", "system") and was[1:] == now and _has_text(added, was[0].text):
        return _MOVED
    if _is_within(was, now) or (not now and rest and _is_within(was, rest)):
        return BreakReason("inserted", "a message was put in before the end of the history")
    if len(now) >= len(was):
        return None
    if now and now[0] not in was:
        is_summary = len(was) - len(now) > 1
        return BreakReason("rewrite", "earlier turns were replaced, as by a summary") if is_summary else None
    gone = was[: was.index(now[0])] if now else was
    # A window often keeps the task.
    is_oldest = at <= old.head + len(inputs(old.history))
    if is_oldest and (at == old.head or any(block.role == "assistant" for block in gone)):
        return _SLID
    return BreakReason("dropped", "part of the history was dropped")


def _edited(role: str, old: Any, new: Any, later: list[Block]) -> BreakReason:
    """A change inside one block."""
    before, after = as_text(old), as_text(new)
    documents = _parsed(old), _parsed(new)
    if isinstance(documents[0], dict | list) and documents[0] == documents[1]:
        if jsonio.dump(documents[0]) != jsonio.dump(documents[1]):
            return BreakReason(
                "key-order", "only the order of keys differs, as when history is saved and loaded again"
            )
        return BreakReason("rewrite", "the same JSON was written out again with other spacing or escapes")
    start, end = common_ends(before, after)
    removed = before[start : len(before) - end].strip()
    if start + end == len(after) and role != "system" and _has_text(later[-4:], removed):
        return _MOVED
    if role == "assistant" and _THOUGHT.search(before) and not _THOUGHT.search(after):
        return _REASONING
    differs = f"the text differs from character {start:,} on, at what looks like"
    if any(_covers(pattern, before, start) and _covers(pattern, after, start) for pattern in (TIME, DATE)):
        return BreakReason("clock", f"{differs} a clock or a date")
    if _covers(ID, before, start) and _covers(ID, after, start):
        return BreakReason("random-id", f"{differs} a random id")
    if role == "tools":
        return BreakReason(
            "tools", "the definition of a tool changed, which loses the cache of all that follows"
        )
    if role == "system":
        return BreakReason("system", "the system prompt changed")
    what = "tool result" if role == "tool" else f"{role} message"
    if before.split() == after.split():
        return BreakReason("rewrite", f"only the white space of an earlier {what} changed")
    how = f", from {len(before):,} to {len(after):,} characters" if len(before) != len(after) else ""
    return BreakReason("rewrite", f"an earlier {what} was rewritten{how}")


class _Diagnosis(NamedTuple):
    cause: BreakReason
    path: str
    before: str
    after: str


def _in_block(old: Prompt, new: Prompt, at: int) -> _Diagnosis:
    was, now, path = old.blocks[at], new.blocks[at], old.path(at)
    inner, before, after = _leaf(was.value, now.value) if was.data != now.data else ("", "", "")
    cause = _edited(was.role, before, after, new.blocks[at + 1 :])
    if was.is_reasoning or now.is_reasoning:
        cause = _REASONING
    elif was.tool_id and now.tool_id and was.text.replace(was.tool_id, now.tool_id) == now.text:
        cause = BreakReason("random-id", "an earlier tool call was given another id")
    if was.role != now.role:
        return _Diagnosis(cause, path, f"{was.role}: {was.text}", f"{now.role}: {now.text}")
    return _Diagnosis(cause, path + inner, as_text(before), as_text(after))


def _change(old: Prompt, new: Prompt, at: int, end: int | None) -> _Diagnosis:
    was, now = old.blocks[at], next(iter(new.blocks[at : at + 1]), None)
    path, before, after = old.path(at), was.text, now.text if now else _ABSENT
    roles = {was.role, now.role if now else None}
    if "tools" in roles and (old_tools := old.tool_names) != (new_tools := new.tool_names):
        cause = BreakReason("tools", "tools were added or removed, which loses the cache of all that follows")
        if sorted(old_tools) == sorted(new_tools):
            cause = BreakReason("tool-order", "the same tools in another order, as when they come from a set")
        path = path if was.role == "tools" else new.path(at)
        return _Diagnosis(cause, path, ", ".join(old_tools) or _ABSENT, ", ".join(new_tools) or _ABSENT)
    if roles == {"setting"}:
        cause = BreakReason("parameter", f"the parameter {path} changed, and the cache depends on it")
        return _Diagnosis(cause, path, *("(default)" if text == "null" else text for text in (before, after)))
    if at < old.head and was in new.history:
        return _Diagnosis(_MOVED, path, before, after)
    if "system" in roles and len(roles) > 1 and at <= min(old.head, new.head):
        cause = BreakReason("system", "part of the system prompt was added or removed")
        if was.role == "system":
            return _Diagnosis(cause, path, before, _ABSENT)
        return _Diagnosis(cause, new.path(at), _ABSENT, after)
    if now is None:
        return _Diagnosis(BreakReason("dropped", "the end of the history was dropped"), path, before, after)
    if end is not None and (moved := _rearranged(old, new, at, end)):
        return _Diagnosis(moved, path, before, after)
    return _in_block(old, new, at)


def _between_openings(old: Prompt, new: Prompt, at: int, found: BreakReason) -> BreakReason:
    if has_same_examples(old, new) and at < len(old.blocks) - 1:
        return _REORDERED
    if 2 * (common_prefix_bytes(old, new, at) - old.offsets[at]) > old.blocks[at].size:
        return BreakReason(
            found.kind,
            "one block holds what the calls share and what differs. Split it, with a cache marker between",
        )
    if found.kind != "rewrite":
        return found
    return BreakReason("rewrite", "text that differs for each call comes before text that the calls share")


def explain(
    old: Prompt,
    new: Prompt,
    at: int,
    scrub: Callable[[str], str],
    *,
    answer: Iterable[str] = (),
    is_separate: bool = False,
) -> Finding:
    """The break at block `at`, still without its calls and counts.

    `answer` has the clues to what the model said to `old`. `is_separate` is as in `PromptedCall`.
    """
    end = None if is_separate or at < old.head else _end_in(new, old, answer)
    cause, path, before, after = _change(old, new, at, end)
    if is_separate and at >= old.head:
        cause = _between_openings(old, new, at, cause)
    before, after = excerpts(scrub(before), scrub(after))
    said, path = one_line(scrub(cause.sentence), 300), one_line(scrub(path))
    return Finding(call=0, kind=cause.kind, cause=said, path=path, before=before, after=after, is_break=True)
