"""Telling a call to a model from any other HTTP."""

from __future__ import annotations

import re
from typing import Any

from cuemark.llm import model_servers
from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.wire import codings
from cuemark.wire.messages import Request

_LLM_PATH = re.compile(r"/(chat/completions|v1/(completions|responses|embeddings|audio/(speech|trans\w+)))$")
_GRPC_SERVICES = ("/xai_api.", "/google.ai.generativelanguage.", "/google.cloud.aiplatform.")
_API_PATH = re.compile(r"/(embed|embeddings|rerank|count_tokens|v1/(files|moderations|images/\w+))$")
_MODEL_PATH = re.compile(
    r"/(embed|embeddings|rerank|audio/(speech|trans\w+)|images/(generations|edits))$"
    r"|[:/](batch)?embedContents?$",
    re.I,
)
_COUNTING_PATH = re.compile(r"/(count_tokens|(de)?tokenize)$")
_LLM_SDK = re.compile(
    r"(openai|anthropic|groq|ollama|mistral(ai)?|cohere|google-genai|litellm)(?![a-z])"
    r"|anthropic(bedrock|vertex|foundry)",
    re.I,
)


def is_from_llm_sdk(request: Request) -> bool:
    return bool(_LLM_SDK.search(request.headers.get("user-agent", "")))


def _has_llm_fields(request: Request, endpoint: Endpoint, body: dict[str, Any]) -> bool:
    # The test's own app may well have a route called /api/chat or /v1/files, but not these fields.
    if ("model" in body or body.keys() >= {"purpose", "file"}) and (
        endpoint.api is not OTHER or _API_PATH.search(endpoint.path)
    ):
        return True
    is_gateway = not endpoint.loopback and body.keys() >= {"model", "messages"}
    return request.method == "POST" and (is_gateway or model_servers.takes(endpoint, body))


def is_llm_call(request: Request, endpoint: Endpoint, document: Any) -> bool:
    if endpoint.known or endpoint.model or endpoint.api.is_socket or _LLM_PATH.search(endpoint.path):
        return True
    if endpoint.path.startswith(_GRPC_SERVICES):
        return True
    if isinstance(document, dict) and _has_llm_fields(request, endpoint, document):
        return True
    return "anthropic-version" in request.headers or is_from_llm_sdk(request)


def has_model_content(request: Request, endpoint: Endpoint) -> bool:
    """Whether the bodies of this call hold prompts and answers, in which field names mean nothing."""
    if endpoint.api is not OTHER or is_llm_call(request, endpoint, None):
        return True
    return model_servers.has_path(endpoint) and is_llm_call(request, endpoint, request.json)


def runs_a_model(request: Request, endpoint: Endpoint) -> bool:
    """Whether a model works on this call. A provider also has files, jobs, lists and token counts."""
    if request.method != "POST" or _COUNTING_PATH.search(endpoint.path):
        return endpoint.api.is_socket
    body = codings.steady(request).json
    fields = body if isinstance(body, dict) else {}
    if endpoint.api is not OTHER or _MODEL_PATH.search(endpoint.path):
        # Other services have such paths too: /v1/messages may send an SMS.
        return bool(endpoint.known or endpoint.model or "model" in fields or is_from_llm_sdk(request))
    return model_servers.takes(endpoint, fields)


def may_be_llm_call(request: Request, endpoint: Endpoint) -> bool:
    """Whether a body that has not been read yet could make this an LLM call."""
    is_json = request.headers.get("content-type", "").startswith("application/json")
    is_likely = is_json or (endpoint.path != "/" and model_servers.has_path(endpoint))
    return (request.method == "POST" and is_likely) or is_llm_call(request, endpoint, {"model": None})
