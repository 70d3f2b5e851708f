"""Telling a call to a model from any other HTTP."""

from __future__ import annotations

import re
from typing import Any

from cuemark.providers.endpoints import OTHER, Endpoint
from cuemark.wire.messages import Request

_LLM_PATH = re.compile(r"/(chat/completions|v1/(completions|responses|embeddings|audio/(speech|trans\w+)))$")
_API_PATH = re.compile(r"/(embed|embeddings|rerank|count_tokens|v1/(files|moderations|images/\w+))$")
_LLM_SDK = re.compile(r"openai|anthropic|groq|ollama|mistral|cohere|google-genai|litellm", re.I)


def is_llm_call(request: Request, endpoint: Endpoint, document: Any) -> bool:
    if endpoint.known or endpoint.model or _LLM_PATH.search(endpoint.path):
        return True
    # The test's own app may well have a route called /api/chat or /v1/files, but not these fields.
    has_fields = isinstance(document, dict) and (
        "model" in document or document.keys() >= {"purpose", "file"}
    )
    if has_fields and (endpoint.api is not OTHER or _API_PATH.search(endpoint.path)):
        return True
    headers = request.headers
    return "anthropic-version" in headers or bool(_LLM_SDK.search(headers.get("user-agent", "")))


def has_model_content(request: Request, endpoint: Endpoint) -> bool:
    """Whether the bodies of this call hold prompts and answers, in which field names mean nothing."""
    return endpoint.api is not OTHER or is_llm_call(request, endpoint, None)


def may_be_llm_call(request: Request, endpoint: Endpoint) -> bool:
    """Whether some body would make this an LLM call."""
    return is_llm_call(request, endpoint, {"model": None})
