"""Messages of any API as blocks: the units that a provider caches.

Two blocks have the same `data` exactly when the model sees the same thing. So markers, null
fields, the order of an envelope's fields and the spelling of plain text do not count, while the
order of keys inside tool arguments and schemas does.
"""

from __future__ import annotations

import hashlib
from typing import Any

from cuemark.llm.apis.common.dialect import Dialect
from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.conversation.layout import HOUR_S
from cuemark.llm.conversation.prompts import Block, Piece
from cuemark.llm.reading.parts import block_parts, is_marked_as_reasoning
from cuemark.wire import jsonio
from cuemark.wire.jsonio import dig

_OPAQUE_CHARS = 200
_ROLES = dict(DIALECT.roles)
_LANGCHAIN_ROLES = {"human": "user", "system": "system", "tool": "tool"}
_TEXT_TYPES = (None, "text", "input_text", "output_text")
_ENVELOPE = (*DIALECT.role, "type", "status", "id")
_REASONING_FIELDS = DIALECT.reasoning + DIALECT.sealed_reasoning
_ONLY_REASONING = frozenset(_REASONING_FIELDS + DIALECT.signatures)
_TOOL_FIELDS = DIALECT.results + DIALECT.calls


def plain(value: Any, markers: list[Any], dialect: Dialect = DIALECT) -> Any:
    """`value` in its one spelling. The cache markers that it held are added to `markers`.

    Ledgers store hashes of the result, so for a given `dialect` it must never change.
    """
    if isinstance(value, list):
        return [plain(item, markers, dialect) for item in value]
    if not isinstance(value, dict):
        return value
    found = {}
    for name in sorted(value):
        item = value[name]
        if item is None:
            continue
        if name in dialect.cache_markers:
            markers.append(item)
        elif isinstance(item, str):
            found[name] = _digest(item) if len(item) > _OPAQUE_CHARS and name in dialect.opaque else item
        elif name in dialect.payloads:
            found[name] = item
        elif item != [] and (item is not False or name != "is_error"):
            item = plain(item, markers, dialect)
            lone = name in ("content", "output") and isinstance(item, list) and len(item) == 1
            found[name] = item[0] if lone else item
    if "text" in found and len(found) == 1 + ("type" in found) and found.get("type") in _TEXT_TYPES:
        return found["text"]
    return found


def _digest(text: str) -> str:
    return f"<{len(text)} characters, {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}>"


def _first_in(value: dict[str, Any], names: tuple[str, ...]) -> str | None:
    for name in names:
        if name in value:
            return name
    return None


def _tool_id(value: Any, role: str) -> tuple[str | None, str]:
    """The tool call that a block makes or answers, and its role: "tool" if it is a result."""
    if not isinstance(value, dict):
        return None, role
    field = _first_in(value, _TOOL_FIELDS)
    if field in DIALECT.results or value.get("type") in DIALECT.result_types:
        role = "tool"
    for name in DIALECT.call_id:
        if isinstance(found := value.get(name) or (field and dig(value, field, name)), str):
            return found, role
    return None, role


def _is_reasoning(value: Any) -> bool:
    if not isinstance(value, dict) or not value:
        return False
    return _ONLY_REASONING.issuperset(value) or is_marked_as_reasoning(value)


def piece(where: str, role: str, raw: Any) -> Piece:
    markers: list[Any] = []
    value = plain(raw, markers)
    ttl_s = None if not markers else HOUR_S if dig(markers, -1, "ttl") == "1h" else 0
    if markers and value == {}:
        return Piece(where, None, ttl_s)
    if isinstance(value, str) and isinstance(raw, dict):
        where += ".text"
    tool_id, role = _tool_id(value, role)
    data = jsonio.dump(value)
    if role == "assistant" and _is_reasoning(value):
        return Piece(where, Block(role, value, data, None, len(data), block_parts, is_reasoning=True), ttl_s)
    size = 0 if role == "setting" else len(data)
    return Piece(where, Block(role, value, data, tool_id, size, block_parts), ttl_s)


def _part_pieces(where: str, role: str, part: Any) -> list[Piece]:
    """A part, and before it the reasoning that Gemini attaches to an answer or a call."""
    name = next(filter(part.get, DIALECT.signatures), None) if isinstance(part, dict) else None
    if name is None or is_marked_as_reasoning(part) or len(part) == 1:
        return [piece(where, role, part)]
    return [piece(where, role, {name: part[name]}), piece(where, role, part | {name: None})]


def tool_pieces(tool: Any) -> list[Piece]:
    if dig(tool, "defer_loading") is True:  # kept out of the prefix until a search finds it
        return []
    for name in DIALECT.definition_lists:
        if isinstance(declared := dig(tool, name), list) and len(tool) == 1:
            return [piece(f".{name}[{index}]", "tools", item) for index, item in enumerate(declared)]
    return [piece("", "tools", tool)]


def _role_of(message: Any) -> str:
    named = filter(None, map(message.get, DIALECT.role)) if isinstance(message, dict) else iter(())
    given = str(next(named, "user")).lower()
    return _ROLES.get(given, given)


def message_pieces(message: Any, role: str | None = None) -> list[Piece]:
    """The blocks of a message, or of one item of a Responses input."""
    if not isinstance(message, dict):
        return [piece("", role or "user", message)]
    field = _first_in(message, DIALECT.parts) or "content"
    if field == "content" and message.keys().isdisjoint(DIALECT.role):
        kind = str(message.get("type"))
        made_by = "tool" if kind.endswith("_output") else _LANGCHAIN_ROLES.get(kind, "assistant")
        return [piece("", role or made_by, message)]
    role = role or _role_of(message)
    rest = {name: item for name, item in message.items() if name not in _ENVELOPE}
    if role == "tool" and field == "content":
        return [piece("", role, rest)]
    thoughts = {name: item for name in _REASONING_FIELDS if name in rest and (item := rest.pop(name))}
    pieces = [piece("", role, thoughts)] if thoughts else []
    for name in (field, "tool_calls"):
        value = rest.pop(name, None)
        if isinstance(value, list):
            for index, item in enumerate(value):
                pieces += _part_pieces(f".{name}[{index}]", role, item)
        elif value:
            pieces.append(piece(f".{name}", role, value))
    if not rest:
        return pieces
    others = piece("", role, rest)
    if others.block is None:  # a marker on the message, which means its end
        return [*pieces, others]
    return [others, *pieces] if others.block.value else pieces


def message_blocks(message: Any) -> list[Block]:
    return [piece.block for piece in message_pieces(message) if piece.block]


def has_image(block: Block) -> bool:
    return any(sign in block.data for sign in DIALECT.image_json)


def history(body: Any) -> list[Any]:
    """A request's messages, as they were sent."""
    found = (dig(body, name) for name in DIALECT.history)
    return next((items if isinstance(items, list) else [items] for items in found if items), [])


def dialogue(body: Any) -> list[Any]:
    """Those without the instructions, which many conversations share."""
    return [item for item in history(body) if _role_of(item) != "system"]
