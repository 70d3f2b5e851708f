"""A tool's definition, in any API, as a person reads it."""

from __future__ import annotations

from typing import Any

from cuemark.prompt_cache.blocks import Block
from cuemark.prompt_cache.prompts import Prompt
from cuemark.wire.jsonio import as_text, dig


def _definition(block: Block) -> Any:
    wrapped = (dig(block.value, name) for name in ("function", "custom", "toolSpec", "systemTool"))
    return next(filter(None, wrapped), block.value)


def tool_name(block: Block) -> str:
    tool = _definition(block)
    fields = ", ".join(tool) if isinstance(tool, dict) else ""  # as in Gemini's {"googleSearch": {}}
    return str(dig(tool, "name") or dig(tool, "type") or fields or "built-in")


def tool_description(block: Block) -> str:
    """The description, and on the next line all else but the name."""
    tool = _definition(block)
    if not isinstance(dig(tool, "name"), str):
        return as_text(tool)
    rest = {field: item for field, item in tool.items() if field not in ("name", "description")}
    return as_text(tool.get("description", "")) + (f"\n{as_text(rest)}" if rest else "")


def tool_names(prompt: Prompt) -> list[str]:
    return [tool_name(block) for block in prompt.blocks[: prompt.head] if block.role == "tools"]
