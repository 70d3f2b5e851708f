"""Fields that say nothing: those sent as null, or as the value that the API documents for their absence.

Only the API's own objects are read, and they are known by the name of the field that holds them.
Whatever else a request holds, such as a tool's arguments, result or schema, is data and stays whole.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

Defaults = Mapping[str, Any]


def _no_defaults(*names: str) -> dict[str, Defaults]:
    """Objects from which only nulls are left out."""
    return {name: {} for name in names}


_NO_PENALTIES: Defaults = {"frequency_penalty": 0, "presence_penalty": 0, "logprobs": False}
_BY_API: Mapping[str, Defaults] = {
    "openai-chat": {
        **_NO_PENALTIES,
        "n": 1,
        "modalities": ["text"],
        "parallel_tool_calls": True,
        "response_format": {"type": "text"},
        "safe_prompt": False,
        "service_tier": "auto",
    },
    "openai-responses": {
        "background": False,
        "include": [],
        "parallel_tool_calls": True,
        "service_tier": "auto",
        "store": True,
        "tools": [],
        "truncation": "disabled",
    },
    # Not `temperature`, which newer versions of this API refuse whatever its value.
    "anthropic": {"service_tier": "auto"},
    "ollama": {"raw": False, "tools": []},
}
# Servers that copy an API's shape choose their own sampling, so these hold only at the provider named.
_NEUTRAL_SAMPLING: Defaults = {"temperature": 1, "top_p": 1}
_BY_PROVIDER: Mapping[str, Defaults] = {
    "openai": {**_NEUTRAL_SAMPLING, "verbosity": "medium"},
    "azure": _NEUTRAL_SAMPLING,
    "groq": {"service_tier": "on_demand"},
    "cohere": {**_NO_PENALTIES, "temperature": 0.3, "k": 0, "p": 0.75},
}

# Objects of settings at the top of a body. An empty one says nothing either.
SETTINGS: Mapping[str, Defaults] = {
    "generationConfig": {"candidateCount": 1, "responseMimeType": "text/plain"},
    "inferenceConfig": {},
    "options": {},
    "output_config": {},
    "prompt_cache_options": {"mode": "implicit", "ttl": "30m", "prewarm": False},
    "reasoning": {},
    "stream_options": {"include_usage": False, "include_obfuscation": True},
    "text": {"format": {"type": "text"}, "verbosity": "medium"},
}
# The API's other objects, or lists of them, at the top of a body.
_OUTER: Mapping[str, Defaults] = {
    **SETTINGS,
    **_no_defaults("contents", "chat_history", "system", "systemInstruction", "tools", "functions"),
    **_no_defaults("audio", "response_format", "thinking", "toolConfig", "web_search_options"),
    "cache_control": {"ttl": "5m"},
    "input": {"type": "message"},
    "messages": {"prefix": False},
    "tool_choice": {"disable_parallel_tool_use": False},
}
# The API's objects within those. `input` and `output` are data here, and `content` is unless it is a list.
_INNER: Mapping[str, Defaults] = {
    **_no_defaults("parts", "functionCall", "functionResponse", "function_call", "function_response"),
    **_no_defaults("functionDeclarations", "functionCallingConfig", "thinkingConfig", "inlineData"),
    **_no_defaults("tool_calls", "tools", "toolSpec", "toolUse", "toolResult", "source", "format"),
    "cache_control": {"ttl": "5m"},
    "content": {"is_error": False, "detail": "auto"},
    "function": {"strict": False},
    "image_url": {"detail": "auto"},
    "json_schema": {"strict": False},
}
_NONE = object()


@lru_cache(maxsize=256)
def at_the_top(api: str, provider: str) -> Defaults:
    """The defaults of a body's own fields."""
    if api not in _BY_API and api != "cohere":
        return {}
    return {**_BY_API.get(api, {}), **_BY_PROVIDER.get(provider, {})}


def says_nothing(name: str, value: Any, defaults: Defaults) -> bool:
    if value is None:
        return True
    default = defaults.get(name, _NONE)
    return value == default and (type(value) is bool) == (type(default) is bool)


def _trimmed(value: Any, defaults: Defaults) -> Any:
    if type(value) is list:
        return [_trimmed(item, defaults) if type(item) is dict else item for item in value]
    if type(value) is not dict:
        return value
    kept = {}
    for name, item in value.items():
        if name in _INNER and (name != "content" or type(item) is list):
            item = _trimmed(item, _INNER[name])
        if not says_nothing(name, item, defaults):
            kept[name] = item
    return kept


def trimmed(name: str, value: Any) -> Any:
    """The value of a body's field without what says nothing. The API's objects in it are copies."""
    return _trimmed(value, _OUTER[name]) if name in _OUTER else value
