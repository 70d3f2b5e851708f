"""Messages of any API as blocks: the units that a provider caches.

Two blocks have the same `data` exactly when the model sees the same thing. So markers, null
fields, the order of an envelope's fields and the spelling of plain text do not count, while the
order of keys inside tool arguments and schemas does.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

from cuemark.llm.apis.layout import HOUR_S
from cuemark.llm.apis.reading import CALL_FIELDS, ID_FIELDS, REASONING_TYPES, RESULT_FIELDS, SIGNATURE_FIELDS
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text, dig
from cuemark.wire.text import common_ends

_MARKERS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
# Fields that hold the user's own JSON, which reaches the model as written.
_PAYLOADS = frozenset(
    [
        "args",
        "arguments",
        "input",
        "inputSchema",
        "input_schema",
        "json",
        "parameters",
        "parametersJsonSchema",
        "parameters_json_schema",
        "response",
        "result",
        "schema",
    ]
)
# Fields whose length says nothing of their tokens: media and encrypted thinking.
_OPAQUE = frozenset(
    [
        "bytes",
        "data",
        "encrypted_content",
        "file_data",
        "image_url",
        "signature",
        "thoughtSignature",
        "thought_signature",
        "url",
    ]
)
_OPAQUE_CHARS = 200
_ROLES = {"model": "assistant", "chatbot": "assistant", "developer": "system", "function": "tool"}
_LANGCHAIN_ROLES = {"human": "user", "system": "system", "tool": "tool"}
_TEXT_TYPES = (None, "text", "input_text", "output_text")
# Fields that hold reasoning beside the rest of a message, or of one of Gemini's parts.
_REASONING_FIELDS = (
    "encrypted_content",
    "reasoning",
    "reasoningContent",
    "reasoning_content",
    "reasoning_details",
    "reasoning_opaque",
    "reasoning_text",
    "thinking",
    "thinking_blocks",
)


@dataclass(eq=False, slots=True)
class Block:
    """`role` is "setting", "tools", "system", "user", "assistant" or "tool" (a tool's result)."""

    role: str
    value: Any
    data: bytes
    tool_id: str | None  # of the tool call that this makes or answers
    size: int  # the bytes that the model reads, which a setting has none of
    is_reasoning: bool = False  # the model's thinking, in the clear or encrypted

    @property
    def text(self) -> str:
        return as_text(self.value)


@dataclass(slots=True)
class Piece:
    """A block where it stands in a message. `ttl_s` is None without a marker, and 0 for the default."""

    where: str
    block: Block | None  # None for a marker that is an element of its own
    ttl_s: float | None


def plain(value: Any, markers: list[Any]) -> Any:
    """`value` in its one spelling. The markers that it held are added to `markers`."""
    if isinstance(value, list):
        return [plain(item, markers) for item in value]
    if not isinstance(value, dict):
        return value
    found = {}
    for name in sorted(value):
        item = value[name]
        if item is None:
            continue
        if name in _MARKERS:
            markers.append(item)
        elif isinstance(item, str):
            found[name] = _digest(item) if len(item) > _OPAQUE_CHARS and name in _OPAQUE else item
        elif name in _PAYLOADS:
            found[name] = item
        elif item != [] and (item is not False or name != "is_error"):
            item = plain(item, markers)
            lone = name in ("content", "output") and isinstance(item, list) and len(item) == 1
            found[name] = item[0] if lone else item
    if "text" in found and len(found) == 1 + ("type" in found) and found.get("type") in _TEXT_TYPES:
        return found["text"]
    return found


def _digest(text: str) -> str:
    return f"<{len(text)} characters, {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}>"


def _tool_id(value: Any, role: str) -> tuple[str | None, str]:
    """The tool call that a block makes or answers, and its role: "tool" if it is a result."""
    if not isinstance(value, dict):
        return None, role
    field = next((name for name in RESULT_FIELDS + CALL_FIELDS if name in value), None)
    if field in RESULT_FIELDS or value.get("type") in ("tool_result", "function_result"):
        role = "tool"
    for name in ID_FIELDS:
        if isinstance(found := value.get(name) or dig(value, field or "", name), str):
            return found, role
    return None, role


def _is_reasoning(value: Any) -> bool:
    if not isinstance(value, dict) or not value:
        return False
    is_only_reasoning = all(name in _REASONING_FIELDS or name in SIGNATURE_FIELDS for name in value)
    return is_only_reasoning or value.get("type") in REASONING_TYPES or value.get("thought") is True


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
        return Piece(where, Block(role, value, data, None, len(data), is_reasoning=True), ttl_s)
    return Piece(where, Block(role, value, data, tool_id, 0 if role == "setting" else len(data)), ttl_s)


def _part_pieces(where: str, role: str, part: Any) -> list[Piece]:
    """A part, and before it the reasoning that Gemini attaches to an answer or a call."""
    name = next((name for name in SIGNATURE_FIELDS if dig(part, name)), None)
    if name is None or part.get("thought") or len(part) == 1:
        return [piece(where, role, part)]
    return [piece(where, role, {name: part[name]}), piece(where, role, part | {name: None})]


def tool_pieces(tool: Any) -> list[Piece]:
    if dig(tool, "defer_loading") is True:  # kept out of the prefix until a search finds it
        return []
    for name in ("functionDeclarations", "function_declarations"):
        if isinstance(declared := dig(tool, name), list) and len(tool) == 1:
            return [piece(f".{name}[{index}]", "tools", item) for index, item in enumerate(declared)]
    return [piece("", "tools", tool)]


def message_pieces(message: Any, role: str | None = None) -> list[Piece]:
    """The blocks of a message, or of one item of a Responses input."""
    if not isinstance(message, dict):
        return [piece("", role or "user", message)]
    field = "parts" if "parts" in message else "content"
    if "role" not in message and field != "parts":
        kind = str(message.get("type"))
        made_by = "tool" if kind.endswith("_output") else _LANGCHAIN_ROLES.get(kind, "assistant")
        return [piece("", role or made_by, message)]
    given = str(message.get("role") or "user").lower().removeprefix("role_")  # as xAI spells it
    role = role or _ROLES.get(given, given)
    rest = {name: item for name, item in message.items() if name not in ("role", "type", "status", "id")}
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
    others = piece("", role, rest)
    if others.block is None:  # a marker on the message, which means its end
        return [*pieces, others]
    return [others, *pieces] if others.block.value else pieces


def message_blocks(message: Any) -> list[Block]:
    return [piece.block for piece in message_pieces(message) if piece.block]


def common_bytes(old: Block, new: Block) -> int:
    return common_ends(old.data.decode("latin-1"), new.data.decode("latin-1"))[0] if old.size else 0
