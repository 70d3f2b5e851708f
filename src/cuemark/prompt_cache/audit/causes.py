"""Where a prompt stops extending an earlier one, and what probably did that."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuemark.prompt_cache.audit.findings import Finding, Kind
from cuemark.prompt_cache.blocks import Block, as_text, common_bytes
from cuemark.prompt_cache.labels import tool_name
from cuemark.prompt_cache.prompts import Prompt, shared
from cuemark.wire import jsonio
from cuemark.wire.text import common_ends, excerpts, one_line

TIME = re.compile(r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\b1\d{9}(?:\d{3}|\.\d+)?\b")
DATE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{4}|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|(?:\d\d? )?\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* (?:\d\d?,? )?\d{4}"
)
ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|[0-9a-f]{16,}", re.I)
_NEARBY = 64
_ABSENT = "(nothing)"
_MOVED: tuple[Kind, str] = (
    "moved-text",
    "this text moved to a later message, like a reminder that follows the newest one",
)
_SLID: tuple[Kind, str] = ("sliding-window", "the oldest turns were dropped, as by a sliding window")


@dataclass(frozen=True, slots=True)
class Change:
    """The first difference, `offset` bytes into the old prompt. `finding` lacks its calls and counts."""

    offset: int
    finding: Finding


def first_change(old: Prompt, new: Prompt) -> int | None:
    """The position of the first block of `old` that `new` does not repeat. None if it extends `old`."""
    at = shared(old.blocks, new.blocks)
    if at == len(old.blocks) or new.extends_once_stripped(old):
        return None
    if at < min(old.head, new.head) and old.path(at) == new.path(at):
        # Forcing a tool is routine, and costs nothing when only what precedes the messages is marked.
        is_choice = old.path(at).endswith(("tool_choice", "toolChoice"))
        if is_choice and old.rules.markers_only and max(old.writes, default=0) <= at:
            at += 1 + shared(old.blocks[at + 1 :], new.blocks[at + 1 :])
    if at == len(old.blocks) - 1 and at < len(new.blocks) and not old.rules.markers_only:
        before, after = old.blocks[at], new.blocks[at]
        if (
            isinstance(before.value, str)
            and before.role == after.role
            and after.text.startswith(before.value)
        ):
            return None  # the last text goes on, and this cache matches tokens, not blocks
    return at if at < len(old.blocks) else None


def is_respelt(old: Block, new: Block) -> bool:
    """Whether two blocks differ in no more than the order of keys or the id of a tool call."""
    if old.tool_id and new.tool_id and old.tool_id != new.tool_id:
        return old.text.replace(old.tool_id, new.tool_id) == new.text
    return old is new or bool(old.value == new.value)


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


def _tool_names(prompt: Prompt) -> list[str]:
    return [tool_name(block) for block in prompt.blocks[: prompt.head] if block.role == "tools"]


def _rearranged(old: Prompt, new: Prompt, at: int) -> tuple[Kind, str] | None:
    """A change to the order or number of the history's blocks."""
    was, now = old.blocks[at:], new.blocks[at:]
    if not now:
        return "dropped", "the end of the history was dropped"
    if was[0].role in ("user", "system") and was[0] in now[len(was) :]:
        rest = was[1:]
        if now[: len(rest)] == rest and now[len(rest)].role == "assistant":
            return _MOVED
    if len(was) > 1 and sorted(map(id, was)) == sorted(map(id, now[: len(was)])):
        return "reordered", "the same messages in another order"
    if was[-1] in now and now[0] in was[1:]:
        if at - old.head <= 1:  # a window often keeps the first message
            return _SLID
        return "dropped", "part of the history was dropped"
    keeps_the_task = at == old.head + 1 and now[0].tool_id and len(now) <= len(was)
    if (at == old.head or keeps_the_task) and not set(was) & set(now) and now[0].role == "assistant":
        return _SLID
    if was[0] in now[1:] and now[now.index(was[0]) :][: len(was)] == was:
        return "inserted", "a message was put in before the end of the history"
    if was[0].role != now[0].role and now[0].role == "assistant":
        return "dropped", "text that an earlier request added to the history was taken out again"
    return None


def _edited(role: str, old: Any, new: Any, later: list[Block]) -> tuple[Kind, str]:
    """A change inside one block."""
    before, after = as_text(old), as_text(new)
    documents = _parsed(old), _parsed(new)
    if isinstance(documents[0], dict | list) and documents[0] == documents[1]:
        if jsonio.dump(documents[0]) != jsonio.dump(documents[1]):
            return "key-order", "only the order of keys differs, as when history is saved and loaded again"
        return "rewrite", "the same JSON was written out again with other spacing or escapes"
    start, end = common_ends(before, after)
    removed = before[start : len(before) - end].strip()
    if start + end == len(after) and len(removed) > 3 and role != "system":
        quoted = jsonio.dump(removed)[1:-1]
        if any(quoted in block.data for block in later[-4:] if block.role != "assistant"):
            return _MOVED
    if any(_covers(pattern, before, start) and _covers(pattern, after, start) for pattern in (TIME, DATE)):
        return "clock", f"the text differs from character {start:,} on, at what looks like a clock or a date"
    if _covers(ID, before, start) and _covers(ID, after, start):
        return "random-id", f"the text differs from character {start:,} on, at what looks like a random id"
    if role == "tools":
        return "tools", "the definition of a tool changed, which loses the cache of all that follows"
    if role == "system":
        return "system", "the system prompt changed"
    what = "tool result" if role == "tool" else f"{role} message"
    how = f", from {len(before):,} to {len(after):,} characters" if len(before) != len(after) else ""
    return "rewrite", f"an earlier {what} was rewritten{how}"


def explain(old: Prompt, new: Prompt, at: int, scrub: Callable[[str], str]) -> Change:
    """Describe the change that `first_change` found."""
    was = old.blocks[at]
    now = new.blocks[at] if at < len(new.blocks) else None
    path, offset = old.path(at), old.offsets[at]
    before, after = was.text, now.text if now else _ABSENT
    roles = {was.role, now.role if now else None}
    kind: Kind
    if "tools" in roles and (old_tools := _tool_names(old)) != (new_tools := _tool_names(new)):
        if sorted(old_tools) == sorted(new_tools):
            kind, cause = "tool-order", "the same tools in another order, as when they come from a set"
        else:
            kind, cause = "tools", "tools were added or removed, which loses the cache of all that follows"
        before, after = ", ".join(old_tools) or _ABSENT, ", ".join(new_tools) or _ABSENT
        path = path if was.role == "tools" else new.path(at)
    elif roles == {"setting"}:
        kind, cause = "parameter", f"the parameter {path} changed, and the cache depends on it"
        before, after = ("(default)" if text == "null" else text for text in (before, after))
    elif at < old.head and was in new.history:
        kind, cause = _MOVED
    elif "system" in roles and len(roles) > 1 and at <= min(old.head, new.head):
        kind, cause = "system", "part of the system prompt was added or removed"
        path, before, after = (
            (path, before, _ABSENT) if was.role == "system" else (new.path(at), _ABSENT, after)
        )
    elif at >= old.head and (moved := _rearranged(old, new, at)):
        kind, cause = moved
    else:
        assert now is not None
        inner, old_value, new_value = _leaf(was.value, now.value) if was.data != now.data else ("", "", "")
        kind, cause = _edited(was.role, old_value, new_value, new.blocks[at + 1 :])
        if was.tool_id != now.tool_id and is_respelt(was, now):
            kind, cause = "random-id", "an earlier tool call was given another id"
        if was.role == now.role:
            path, offset = path + inner, offset + common_bytes(was, now)
            before, after = as_text(old_value), as_text(new_value)
        else:
            before, after = f"{was.role}: {before}", f"{now.role}: {after}"
    before, after = excerpts(scrub(before), scrub(after))
    cause, path = one_line(scrub(cause), 300), one_line(scrub(path))
    return Change(
        offset, Finding(call=0, kind=kind, cause=cause, path=path, before=before, after=after, is_break=True)
    )
