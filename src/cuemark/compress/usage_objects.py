"""Token counts from whatever an SDK or a framework hands its user.

Fields are asked for by name, in snake or camel case, so the kind of object does not matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Real

from cuemark.llm.apis.common.reading import total
from cuemark.llm.conversation.values import Usage

_ABSENT = object()
# Where a whole response, or an event of a stream, has its usage.
_HOLDERS = (
    *("response.usage", "response.meta"),  # first, since an agent's own `usage` is the sum of its run
    *("usage", "usage_metadata", "meta", "message.usage", "metadata.usage", "delta.usage", "x_groq.usage"),
)
_PROMPT = (
    *("prompt_tokens", "prompt_token_count", "prompt_eval_count"),
    *("total_input_tokens", "tokens.input_tokens"),
)
_OUTPUT = (
    *("output_tokens", "completion_tokens", "candidates_token_count", "eval_count"),
    *("total_output_tokens", "tokens.output_tokens"),
)
_READ = (
    *("cache_read", "cache_read_tokens", "cached_tokens", "prompt_cache_hit_tokens"),
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"),  # OpenAI
    *("cached_content_token_count", "total_cached_tokens"),  # Gemini
    *("cached_prompt_text_tokens", "prompt_eval_cached_count"),  # xAI, Ollama
    *(f"input_token_details.{tier}cache_read" for tier in ("", "priority_", "flex_")),  # LangChain
)
_WRITE = (
    *("cache_write", "cache_write_tokens", "input_token_details.cache_creation"),
    *("prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens"),
)
_WRITE_BY_LIFETIME = tuple(f"input_token_details.ephemeral_{ttl}_input_tokens" for ttl in ("5m", "1h"))
# Anthropic and Bedrock leave these out of `input_tokens`.
_READ_APART = ("cache_read_input_tokens", "cache_read_input_token_count")
_WRITE_APART = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_input_token_count")
_ALL = (*_HOLDERS, "input_tokens", *_PROMPT, *_OUTPUT, *_READ, *_WRITE, *_READ_APART, *_WRITE_APART)


def _field(value: object, path: str) -> object:
    for name in path.split("."):
        if isinstance(value, Mapping):
            value = value.get(name, value.get(_camel(name), _ABSENT))
        else:
            value = getattr(value, name, getattr(value, _camel(name), _ABSENT))
        if value is _ABSENT:
            break
    return value


@cache
def _camel(name: str) -> str:
    return name[0] + name.title().replace("_", "")[1:]


def _counts(value: object, paths: Iterable[str]) -> list[int]:
    found = (_field(value, path) for path in paths)
    return [int(float(one)) for one in found if isinstance(one, Real) and math.isfinite(one)]


def _read(given: object) -> Usage:
    def count(*paths: str) -> int | None:
        return max(_counts(given, paths), default=None)  # a gateway may fill one spelling and zero another

    return Usage(
        count(*_PROMPT) or total(count("input_tokens"), count(*_READ_APART), count(*_WRITE_APART)),
        count(*_OUTPUT),
        count(*_READ, *_READ_APART),
        total(*_counts(given, _WRITE_BY_LIFETIME)) or count(*_WRITE, *_WRITE_APART),
    )


def as_usage(usage: object) -> Usage:
    """`usage` may also be a whole response. Its counts may be unset, but it must have a place for them."""
    if usage is None or isinstance(usage, Usage):
        return usage or Usage()
    for path in _HOLDERS:
        if (held := _field(usage, path)) is not _ABSENT and (found := _read(held)) != Usage():
            return found
    if usage != {} and all(_field(usage, path) is _ABSENT for path in _ALL):
        raise TypeError(
            f"usage must be a response, its usage or a cuemark.Usage, not {type(usage).__name__} without "
            "token counts such as input_tokens or cache_read."
        )
    return _read(usage)
