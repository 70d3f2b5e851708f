"""Where a logged call went, and the bodies of one whose own the log does not have.

Those are written as Chat Completions, since that API is read with the words of all others and gets the
cache rules of whichever model it names.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from cuemark.llm.apis.common.writing import as_function
from cuemark.llm.apis.registry import APIS
from cuemark.llm.conversation.values import ToolCall, Usage
from cuemark.llm.endpoints import HOSTS
from cuemark.storage.logs.logged import Json

UNKNOWN_HOST = "unknown.invalid"

_HOSTS = {provider: host for host, provider in HOSTS.items()} | {
    "azure": "unknown.openai.azure.com",
    "bedrock": "bedrock-runtime.us-east-1.amazonaws.com",
    "vertex": "aiplatform.googleapis.com",
    "together": "api.together.xyz",
}
# Loggers spell a provider in many ways: `aws.bedrock`, `bedrock_converse`, `ChatAnthropic`, `x_ai`.
# Resellers come first, as in `azure.ai.openai`.
_SPELLINGS = {
    **{name: name for name in ("azure", "bedrock", "vertex", *_HOSTS)},
    "aws": "bedrock",
    "gemini": "google",
    "gcp": "google",
}
_MAKERS = {
    r"(\w+\.)?(anthropic|amazon|meta)\.|arn:aws": "bedrock",
    r"claude-.*@": "vertex",
    r"claude-": "anthropic",
    r"(ft:)?(chat)?gpt-(?!oss)|o\d": "openai",
    r"(models/)?gemini-": "google",
    r"deepseek-(chat|reasoner)": "deepseek",
    r"grok-": "xai",
}


@lru_cache(maxsize=256)
def _host(provider: str, model: str) -> str:
    letters = re.sub(r"[^a-z]", "", provider.lower())
    if letters:
        found = next((name for word, name in _SPELLINGS.items() if word in letters), "")
    else:
        found = next((name for pattern, name in _MAKERS.items() if re.match(pattern, model)), "")
    return _HOSTS.get(found, UNKNOWN_HOST)


def chat_url(provider: str, model: str) -> str:
    """For bodies from `chat_answer`. Where the log names no provider, the model's maker is taken."""
    return f"https://{_host(provider, model)}/v1/chat/completions"


def url_of(provider: str, model: str, answer: Json) -> str:
    """For bodies as they were sent and received. `answer` is a plain one, or a stream's first event."""
    api = next((api for api in APIS if api.usual_path and api.is_answer(answer)), None)
    if api is None:
        return chat_url(provider, model)
    return f"https://{_host(provider, model)}{api.usual_path.format(model=model)}"


def chat_answer(
    usage: Usage,
    *,
    text: str = "",
    tool_calls: Iterable[ToolCall] = (),
    finish: str | None = None,
    hour_writes: int | None = None,
) -> Json:
    """`usage.input_tokens` must include the cached ones, and a count that the log lacks must be None."""
    message: Json = {"role": "assistant", "content": text or None}
    if calls := list(map(as_function, tool_calls)):
        message["tool_calls"] = calls
    details: dict[str, Any] = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    if hour_writes is not None:
        details["cache_creation_token_details"] = {"ephemeral_1h_input_tokens": hour_writes}
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "prompt_tokens_details": details,
        },
    }


def no_prompt(model: str, session: str) -> Json:
    """The request of a call that lacks its prompt. Those of one session count as one conversation."""
    said = {"role": "user", "content": f"(The log lacks the prompts of {session}.)"}
    return {"model": model, "messages": [said] if session else []}
