"""Blocks as a person reads them."""

from __future__ import annotations

from typing import Any

from cuemark.prompt_cache.blocks import CALL_FIELDS, RESULT_FIELDS, Block
from cuemark.prompt_cache.prompts import Prompt
from cuemark.providers.base import ToolCall
from cuemark.wire.jsonio import as_text, dig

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


def _definition(block: Block) -> Any:
    return _first(block.value, "function", "toolSpec") or block.value


def tool_name(block: Block) -> str:
    return str(_first(_definition(block), "name", "type") or "built-in")


def tool_call_text(name: str, arguments: Any) -> str:
    return f"{name}({as_text(arguments)})"


class Shown:
    """A call that a transcript has shown, with its answer."""

    def __init__(self, index: int, prompt: Prompt, text: str, tool_calls: list[ToolCall]) -> None:
        self.index = index
        self.prompt = prompt
        self._answer = {text.strip(), *(tool.id for tool in tool_calls if isinstance(tool.id, str))}

    def answered(self, block: Block) -> bool:
        """Whether `block` is this call's answer, sent back in a later prompt."""
        return block.role == "assistant" and (block.tool_id or block.text.strip()) in self._answer


def labelled(block: Block) -> tuple[str, str]:
    """A label for a block of any API, and its text."""
    value = block.value
    if isinstance(value, str):
        return block.role, value
    if block.role == "tools":
        tool = _definition(block)
        if not isinstance(name := dig(tool, "name"), str):
            return "tool", as_text(tool)
        rest = {field: item for field, item in tool.items() if field not in ("name", "description")}
        return "tool", f"{name}: {tool.get('description', '')}".rstrip(": ") + (
            f"\n{as_text(rest)}" if rest else ""
        )
    if block.role == "tool":
        result = _first(_first(value, *RESULT_FIELDS) or value, "content", "output", "response", "result")
        return "tool result", as_text(value if result is None else result)
    called = _first(value, *CALL_FIELDS) or value
    if (arguments := _first(called, "arguments", "input", "args")) is not None and dig(called, "name"):
        return "tool call", tool_call_text(called["name"], arguments)
    for path in _THINKING:
        if isinstance(thought := dig(value, *path), str):
            return "thinking", thought
    if dig(value, "thought") is True and isinstance(value.get("text"), str):
        return "thinking", value["text"]
    return block.role, as_text(value)
