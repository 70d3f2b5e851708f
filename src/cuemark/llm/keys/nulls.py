"""The nulls inside messages, which SDKs add as they hand an answer back. They say nothing.

Only the API's own objects are read, and they are known by the name of the field that holds them.
Whatever else a message holds, such as a tool's arguments or result, is data and stays whole.
"""

from __future__ import annotations

from typing import Any

MESSAGES = frozenset({"messages", "contents", "input", "chat_history", "system", "systemInstruction"})
# `input` and `output` are data within those, and `content` is unless it is a list.
_INNER = frozenset(
    {
        *("content", "parts", "source", "image_url", "inlineData", "cache_control"),
        *("tool_calls", "function", "function_call", "function_response"),
        *("functionCall", "functionResponse", "toolUse", "toolResult"),
    }
)


def trimmed(value: Any) -> Any:
    """A message or a list of them, without nulls. The API's objects in it are copies."""
    if type(value) is list:
        return [trimmed(item) if type(item) is dict else item for item in value]
    if type(value) is not dict:
        return value
    return {
        name: trimmed(item) if name in _INNER and (name != "content" or type(item) is list) else item
        for name, item in value.items()
        if item is not None
    }
