"""Reading JSON that may have any shape, and joining the pieces of a stream."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from cuemark.wire.jsonio import dig

RawCall = tuple[Any, Any, Any]  # a tool's name, its arguments and the call's id, as they were sent
_NO_COUNT = 1 << 31


def last(values: Iterable[Any]) -> dict[str, Any]:
    """The last of `values` that is an object with something in it."""
    found = {}
    for value in values:
        if value and isinstance(value, dict):
            found = value
    return found


def last_text(values: Iterable[Any]) -> str | None:
    return next((value for value in reversed(list(values)) if value and isinstance(value, str)), None)


def has_any(values: Iterable[Any], *names: str) -> bool:
    """Whether one of `values` is an object with something under one of `names`."""
    return any(dig(value, name) for value in values for name in names)


def count(value: Any, *path: str, otherwise: int | None = None) -> int | None:
    found = dig(value, *path)
    return int(found) if type(found) in (int, float) and 0 <= found < _NO_COUNT else otherwise


def total(*counts: int | None) -> int | None:
    return None if counts.count(None) == len(counts) else sum(filter(None, counts))


def joined(values: Iterable[Any]) -> str:
    return "".join(value for value in values if isinstance(value, str))


def miss_in_words(provider: str, kind: str, reasons: Mapping[str, str], tokens: int | None) -> str:
    """A provider's own account of a cache miss. `reasons` explains the kinds that we know."""
    size = f", which affects about {tokens:,} cached tokens" if tokens else ""
    return f"{provider} says that {reasons.get(kind, f'the reason is {kind!r}')}{size}"


def function_call(call: dict[str, Any]) -> RawCall:
    """A whole tool call in OpenAI's shape, which others copy."""
    return dig(call, "function", "name"), dig(call, "function", "arguments"), call.get("id")


def _is_naming(field: str) -> bool:
    """A stream may repeat such a field in each piece of a block, while it continues any other text."""
    return field in ("type", "name", "id") or field.endswith(("_id", "Id"))


def _add(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for name, value in piece.items():
        held = whole.get(name)
        if isinstance(value, dict):
            whole[name] = held = held if isinstance(held, dict) else {}
            _add(held, value)
        elif not held:
            whole[name] = value
        elif isinstance(held, list) and isinstance(value, list):
            whole[name] = [*held, *value]
        elif isinstance(held, str) and isinstance(value, str) and not _is_naming(name):
            whole[name] = held + value


def assembled(pieces: Iterable[tuple[Any, Any]]) -> list[dict[str, Any]]:
    """Whole blocks, from a stream's pieces and the index of the block that each belongs to."""
    blocks: dict[str, dict[str, Any]] = {}
    for index, piece in pieces:
        if isinstance(piece, dict):
            _add(blocks.setdefault(str(index), {}), piece)
    return list(blocks.values())


def assembled_calls(pieces: Iterable[tuple[Any, Any, Any, Any]]) -> list[RawCall]:
    """Whole tool calls. A piece is a `RawCall` after the slot of its call, and one with a name starts it."""
    calls: dict[str, tuple[Any, list[Any], Any]] = {}
    for slot, name, arguments, id in pieces:
        if name:
            calls.setdefault(str(slot), (name, [], id))
        if arguments and str(slot) in calls:
            calls[str(slot)][1].append(arguments)
    return [(name, joined(arguments) or last(arguments), id) for name, arguments, id in calls.values()]
