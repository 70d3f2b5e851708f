"""The rules of the prompt cache and of requests that OpenAI's APIs share, and the servers that copy them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from cuemark.llm.apis.anthropic import claude_rules
from cuemark.llm.apis.common.base import Body
from cuemark.llm.apis.gemini import gemini_rules
from cuemark.llm.conversation.layout import HOUR_S, MINUTE_S, CacheRules, Section, setting
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule

OPENAI = ("openai", "azure")
_OPENAI_MODEL = r"\bgpt-(\d)(?:\.(\d+))?|\bo\d\b"
# The effort of a request that names none, or None where that is unknown. The first match counts.
_EFFORTS = (
    (r"\bgpt-5-pro", "high"),
    (r"\bgpt-5\.\d+-pro|\bgpt-5\.[12]-codex", None),
    (r"\bgpt-5\.\d+-chat", "medium"),
    (r"\bgpt-5\.[1-4]\b", "none"),
    (r"\bgpt-5(\.[56]\b|(?![.\d]))|\bgpt-6-(sol|luna)|\bgpt-6\.1-terra|\bo\d\b", "medium"),
)
_CACHED_AT_GROQ = "gpt-oss|kimi"
# Hosted servers cache whole blocks of tokens. Those of a host that is not listed are taken to have 64.
_STEP_TOKENS = {"cerebras": 128, "deepseek": 128, "mistral": 16, "localhost": 1}


def openai_generation(model: str) -> tuple[int, int] | None:
    """Such as (5, 1) for gpt-5.1, and (0, 0) for the o series."""
    found = re.search(_OPENAI_MODEL, model)
    return (int(found[1] or 0), int(found[2] or 0)) if found else None


@lru_cache(maxsize=256)
def _default_effort(model: str) -> str | None:
    return next((effort for pattern, effort in _EFFORTS if re.search(pattern, model)), None)


def openai_effort(body: Body, path: str, model: str) -> Section:
    return setting(body, path, _default_effort(model))


def openai_settings(body: Body) -> list[Section]:
    return [
        setting(body, "prompt_cache_key"),
        setting(body, "service_tier", "auto"),
        setting(body, "parallel_tool_calls", True),
    ]


def only_warms_the_cache(request: Body) -> bool:
    return bool(dig(request, "prompt_cache_options", "prewarm"))


def puts_instructions_last(model: str) -> bool:
    return (openai_generation(model) or (0, 0)) >= (6, 2)


def asks_for_12_hours(request: Body) -> bool:
    return bool(dig(request, "prompt_cache_options", "ttl") == "12h")


def openai_rules(body: Body, provider: str, model: str) -> CacheRules:
    """The rules of whichever model answers through one of OpenAI's APIs."""
    if "claude" in model:  # a gateway that forwards markers
        return claude_rules(body, model)
    if "gemini-" in model:
        return gemini_rules(model, dig(body, "extra_body", "google", "cached_content"), enabled=True)
    if provider == "groq":
        return CacheRules(step_tokens=256, ttl_s=2 * HOUR_S, enabled=bool(re.search(_CACHED_AT_GROQ, model)))
    generation = openai_generation(model)
    if not generation and provider not in OPENAI:
        return CacheRules(step_tokens=_STEP_TOKENS.get(provider, 64 if provider else 1))
    if not generation or generation < (5, 6):
        # "24h" is the default where the model offers it, unless the account has zero data retention.
        # A day is only its upper limit.
        usual = "24h" if generation and generation >= (4, 1) else "in_memory"
        is_only_choice = generation == (5, 5)
        is_kept = is_only_choice or (body.get("prompt_cache_retention") or usual) == "24h"
        ttl_s = 30 * MINUTE_S if is_kept else 5 * MINUTE_S
        rules = CacheRules(minimum_tokens=1024, step_tokens=128, ttl_s=ttl_s, media_uncached=True)
        could_be_kept = usual == "24h" and not is_kept
        return rules._replace(shorter_ttl_s=ttl_s, longer_ttl_s=24 * HOUR_S) if could_be_kept else rules
    explicit = dig(body, "prompt_cache_options", "mode") == "explicit"
    return CacheRules(
        markers_only=True,
        auto_marker=not explicit,
        lookback=1 if explicit else None,
        minimum_tokens=1024,
        ttl_s=12 * HOUR_S if asks_for_12_hours(body) else 30 * MINUTE_S,
        shorter_ttl_s=30 * MINUTE_S,
        longer_ttl_s=None if "messages" in body else 12 * HOUR_S,  # Chat Completions refuses it
    )


def openai_request_rules(function: str, form: str, schema: str) -> list[Rule]:
    """Those of both APIs. The arguments are paths: in a tool, to the answer's format, and in that format."""
    from cuemark.llm.apis.common import rules as r

    def at(value: Any, path: str) -> Any:
        return dig(value, *path.split(".")[1:])

    tools = r.Definitions(lambda body: [at(tool, function) for tool in objects(body.get("tools"))])
    answer = r.Definitions(lambda body: [at(body, f".{form}{schema}")], "schema")
    name, history = f"tools[{{at}}]{function}.name", "messages" if function else "input"
    return [
        r.Rule(
            "tool-name",
            OPENAI,
            tools.illegal_name,
            f"Invalid '{name}': string does not match pattern. "
            "Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'.",
            "invalid_value",
            name,
        ),
        r.Rule(  # the SDK says 64, but the API has since taken longer ones
            "tool-name-length",
            OPENAI,
            tools.name_over(128),
            f"Invalid '{name}': string too long. "
            "Expected a string with maximum length 128, but got a string with length {length} instead.",
            "string_above_max_length",
            name,
        ),
        r.Rule(
            "strict-tool",
            OPENAI,
            tools.not_strict,
            "Invalid schema for function '{name}': {why}",
            "invalid_function_parameters",
            f"tools[{{at}}]{function}.parameters",
        ),
        r.Rule(
            "strict-output",
            OPENAI,
            answer.not_strict,
            "Invalid schema for response_format '{name}': {why}",
            param=form,
        ),
        r.Rule(
            "json-mode",
            (*OPENAI, "deepseek"),
            r.lacks_the_word_json(*form.split(".")),
            f"'{history}' must contain the word 'json' in some form, to use '{form}' of type 'json_object'.",
            param=history,
        ),
        r.Rule(
            "temperature",
            OPENAI,
            r.outside("temperature", low=0),
            "Invalid 'temperature': decimal below minimum value. "
            "Expected a value >= 0, but got {value} instead.",
            "decimal_below_min_value",
            "temperature",
        ),
        r.Rule(
            "temperature",
            OPENAI,
            r.outside("temperature", high=2),
            "Invalid 'temperature': decimal above maximum value. "
            "Expected a value <= 2, but got {value} instead.",
            "decimal_above_max_value",
            "temperature",
        ),
    ]
