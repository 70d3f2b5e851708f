"""Blocks as a person reads them."""

from __future__ import annotations

from typing import Any

from cuemark.prompt_cache.blocks import Block, as_text
from cuemark.wire.jsonio import dig

_CALL_FIELDS = ("function", "toolUse", "functionCall", "function_call")
_RESULT_FIELDS = ("toolResult", "functionResponse", "function_response")
_THINKING: tuple[tuple[str | int, ...], ...] = (
    ("thinking",),
    ("reasoning",),
    ("reasoning_content",),
    ("reasoningContent", "reasoningText", "text"),
    ("summary", 0, "text"),
    ("content", "text"),
)


def _first(value: Any, *names: str) -> Any:
    return next((found for name in names if (found := dig(value, name)) is not None), None)


def labelled(block: Block) -> tuple[str, str]:
    """A label for a block of any API, and its text."""
    value = block.value
    if isinstance(value, str):
        return block.role, value
    if block.role == "tools":
        tool = _first(value, "function", "toolSpec") or value
        if not isinstance(name := dig(tool, "name"), str):
            return "tool", as_text(tool)
        rest = {field: item for field, item in tool.items() if field not in ("name", "description")}
        return "tool", f"{name}: {tool.get('description', '')}".rstrip(": ") + (
            f"\n{as_text(rest)}" if rest else ""
        )
    if block.role == "tool":
        result = _first(_first(value, *_RESULT_FIELDS) or value, "content", "output", "response")
        return "tool result", as_text(value if result is None else result)
    called = _first(value, *_CALL_FIELDS) or value
    if (arguments := _first(called, "arguments", "input", "args")) is not None and dig(called, "name"):
        return "tool call", f"{called['name']}({as_text(arguments)})"
    for path in _THINKING:
        if isinstance(thought := dig(value, *path), str):
            return "thinking", thought
    if dig(value, "thought") is True and isinstance(value.get("text"), str):
        return "thinking", value["text"]
    return block.role, as_text(value)


def tool_name(block: Block) -> str:
    return str(
        _first(_first(block.value, "function", "toolSpec") or block.value, "name", "type") or "built-in"
    )
