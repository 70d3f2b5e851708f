"""A request's list of messages or tools as the key has it: without nulls, and with its tool calls numbered.

SDKs add nulls to a message as they hand an answer back. Those are left out only in the API's own objects.
Whatever else a message holds, such as a tool's arguments or result, is data and stays whole.

A tool call's id only pairs it with its result, and frameworks make ids up. So each gets the number of
its first appearance. An id stays if the provider would refuse it, or if it is that of a result whose call
is not in the request: the provider has the call.
"""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from cuemark.wire import jsonio

MESSAGES = frozenset({"messages", "contents", "input", "chat_history", "system", "systemInstruction"})
# The fields of a message that hold the API's own objects. `content` does only if it is a list.
_INNER = frozenset(
    {
        *("content", "parts", "source", "image_url", "inlineData", "cache_control"),
        *("tool_calls", "function", "function_call", "function_response"),
        *("functionCall", "functionResponse", "toolUse", "toolResult"),
    }
)


LISTS = frozenset({"messages", "contents", "input", "tools"})
SCHEMA = b'"properties":{'
_MAX_REMEMBERED_BYTES = 2 * 1024 * 1024

Numbers = dict[str, str]


def without_nulls(value: Any) -> Any:
    """A message or a list of them, without nulls. The API's objects in it are copies."""
    if type(value) is list:
        return [without_nulls(item) if type(item) is dict else item for item in value]
    if type(value) is not dict:
        return value
    return {
        name: without_nulls(item) if name in _INNER and (name != "content" or type(item) is list) else item
        for name, item in value.items()
        if item is not None
    }


class Items(list[Any]):
    """A list that keeps its sorted JSON in `canonical`, or None there if orjson cannot write it."""

    canonical: bytes | None = b"[]"
    has_schema = False

    def followed_by(self, more: list[Any]) -> Items:
        joined = Items([*self, *more])
        joined.canonical = None
        with suppress(orjson.JSONEncodeError):
            added = orjson.dumps([more], option=orjson.OPT_SORT_KEYS)[2:-1]  # as deep as it is in a body
            joined.has_schema = self.has_schema or SCHEMA in added
            if self.canonical:
                joined.canonical = b"".join(
                    (memoryview(self.canonical)[:-1], b"," * bool(self and more), added)
                )
        return joined


@dataclass(frozen=True, slots=True, eq=False)
class _SentBefore:
    """Nothing in it is changed again, since later lists share it."""

    name: str
    legal: str | None
    start: bytes  # as sent, without the closing bracket
    items: Items
    numbers: Numbers


# An agent sends its whole history again each turn, and only what it has added needs to be read.
_recent: deque[_SentBefore] = deque(maxlen=16)


def _call(holder: Any, field: str, numbers: Numbers, legal: str | None = None) -> None:
    given = holder.get(field) if type(holder) is dict else None
    if type(given) is str and given and (legal is None or re.fullmatch(legal, given)):
        holder[field] = numbers.setdefault(given, f"<call {len(numbers) + 1}>")


def _result(holder: Any, field: str, numbers: Numbers) -> None:
    if type(holder) is dict and type(given := holder.get(field)) is str:
        holder[field] = numbers.get(given, given)


def _number(item: dict[str, Any], numbers: Numbers, legal: str | None) -> None:
    """Change the ids in one trimmed message."""
    for call in jsonio.objects(item.get("tool_calls")):  # OpenAI Chat, Cohere and Ollama
        _call(call, "id", numbers, legal)
    _result(item, "tool_call_id", numbers)
    if str(item.get("type")).endswith("_call"):  # OpenAI Responses and Gemini's interactions
        _call(item, "call_id", numbers)
        if item["type"] == "function_call":
            _call(item, "id", numbers, legal)
    else:
        _result(item, "call_id", numbers)
    for block in jsonio.objects(item.get("content")):
        if str(block.get("type")).endswith(("tool_use", "function_call")):  # Anthropic
            _call(block, "id", numbers, legal)
        _result(block, "tool_use_id", numbers)
        _result(block, "call_id", numbers)
        _call(block.get("toolUse"), "toolUseId", numbers, legal)  # Bedrock Converse
        _result(block.get("toolResult"), "toolUseId", numbers)
    for part in jsonio.objects(item.get("parts")):  # Gemini, where a result may have an id and its call none
        for name in ("functionCall", "functionResponse", "function_call", "function_response"):
            _call(part.get(name), "id", numbers)


def _read(name: str, items: list[Any], numbers: Numbers, legal: str | None) -> list[Any]:
    if name not in MESSAGES:
        return items
    trimmed: list[Any] = without_nulls(items)
    for item in jsonio.objects(trimmed):
        _number(item, numbers, legal)
    return trimmed


def keyed(name: str, items: list[Any], legal: str | None) -> list[Any]:
    """`items` as the key has them. They are not changed, and the result must not be."""
    if len(items) <= 2 and all(map(_is_only_text, items)):
        return items
    sent = jsonio.dump(items)
    before = _SentBefore(name, legal, b"", Items(), {})
    for known in tuple(_recent):
        size = len(known.start)
        if (
            size > len(before.start)
            and (known.name, known.legal) == (name, legal)
            and sent[size : size + 1] in (b",", b"]")
            and sent.startswith(known.start)
        ):
            before = known
    if len(before.items) == len(items):
        return before.items
    numbers = dict(before.numbers)
    read = before.items.followed_by(_read(name, items[len(before.items) :], numbers, legal))
    if len(sent) <= _MAX_REMEMBERED_BYTES:
        with suppress(ValueError, IndexError, RuntimeError):  # another thread may be here too
            _recent.remove(before)
        _recent.append(_SentBefore(name, legal, sent[:-1], read, numbers))
    return read


def _is_only_text(item: Any) -> bool:
    return (
        type(item) is dict and len(item) == 2 and type(item.get("content")) is type(item.get("role")) is str
    )


def refused_ids(body: Any, legal: str | None) -> list[str]:
    """The ids of the tool calls in a request that do not have the `legal` form."""
    every: Numbers = {}
    taken: Numbers = {}
    for name in MESSAGES if legal else ():
        _read(name, jsonio.objects(jsonio.dig(body, name)), every, None)
        _read(name, jsonio.objects(jsonio.dig(body, name)), taken, legal)
    return [given for given in every if given not in taken]
