"""Telling a call to a model from any other HTTP.

`CallKind` says what a call was, for all that counts, prices or shows it. Capturing and scrubbing cannot
wait for the answer, and each errs to its own safe side, so they ask `is_llm_call` and
`has_model_content`. Stored keys depend on those two.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from cuemark.llm.apis.sockets import SocketApi
from cuemark.llm.calls import Call, fetched_id
from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.wire import codings
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy

_LLM_PATH = re.compile(r"/(chat/completions|v1/(completions|responses|embeddings|audio/(speech|trans\w+)))$")
_GRPC_SERVICES = ("/xai_api.", "/google.ai.generativelanguage.", "/google.cloud.aiplatform.")
_API_PATH = lazy(r"/(embed|embeddings|rerank|count_tokens|v1/(files|moderations|images/\w+))$")
_MODEL_PATH = lazy(
    r"/(embed|embeddings|rerank|audio/(speech|trans\w+)|images/(generations|edits))$"
    r"|[:/](batch)?embedContents?$",
    re.I,
)
_COUNTING_PATH = lazy(r"/(count_tokens|(de)?tokenize)$")
_LLM_SDK = re.compile(
    r"(openai|anthropic|groq|ollama|mistral(ai)?|cohere|google-genai|litellm)(?![a-z])"
    r"|anthropic(bedrock|vertex|foundry)",
    re.I,
)


@dataclass(frozen=True, slots=True)
class _ServerPath:
    """A path in the native API of llama.cpp, TGI, TEI, SGLang or vLLM.

    These paths are common words, and most requests to them name no model, so the fields have to tell.
    Each string is a set of fields, all of which a request has.

    An ordinary API could take the `bare` ones too. They count only on loopback, and with no field
    beside them that a model server does not know.
    """

    telling: tuple[str, ...] = ()
    bare: tuple[str, ...] = ()


_COMPLETE = _ServerPath(
    ("prompt model", "prompt max_tokens", "prompt temperature", "prompt n_probs"), ("prompt",)
)
_GENERATE = _ServerPath(
    ("inputs parameters", "input_ids", "input_embeds", "prompt max_tokens"), ("inputs", "text")
)
_EMBED = _ServerPath(("inputs", "input model"), ("input", "content"))
_POOL = _ServerPath(
    ("input model", "messages model", "text model", "input_ids"), ("input", "text", "messages")
)
_RERANK = _ServerPath(("query documents", "query texts"))
_INFER = _ServerPath(("messages model",), ("inputs",))
# By the last part of the path, since a server can be mounted under a prefix.
_ROUTES = {
    **dict.fromkeys(("completion", "completions"), _COMPLETE),
    **dict.fromkeys(("generate", "generate_stream"), _GENERATE),
    **dict.fromkeys(("embed", "embed_all", "embed_sparse", "embedding", "embeddings"), _EMBED),
    **dict.fromkeys(("encode", "classify", "pooling"), _POOL),
    **dict.fromkeys(("rerank", "reranking"), _RERANK),
    **dict.fromkeys(("predict", "similarity", "invocations"), _INFER),
    "": _ServerPath(bare=("inputs",)),
    "infill": _ServerPath(("input_prefix", "input_suffix")),
    "score": _ServerPath(("text_1 text_2", "queries documents", "query items label_token_ids")),
    "tokenize": _ServerPath(("prompt model", "messages model"), ("content", "inputs", "prompt", "messages")),
    "detokenize": _ServerPath(("tokens model",), ("tokens",)),
    "decode": _ServerPath(bare=("ids",)),
    "apply-template": _ServerPath(("messages",)),
    "chat_tokenize": _ServerPath(("messages",)),
}
_ON_ANY_PATH = (
    *("prompt n_predict", "prompt cache_prompt", "input_prefix input_suffix"),
    *("text sampling_params", "input_ids sampling_params", "token_ids sampling_params"),
)
_GENERATION = frozenset({"max_new_tokens", "do_sample", "return_full_text", "decoder_input_details"})
_SETTINGS = _GENERATION | {
    *("model", "stream", "parameters", "seed", "stop", "top_k", "top_p", "min_p", "repeat_penalty"),
    *("grammar", "json_schema", "samplers", "id_slot", "n_keep", "lora", "lora_path", "logit_bias"),
    *("image_data", "audio_data", "return_logprob", "return_tokens", "rid", "raw_scores"),
    *("normalize", "embd_normalize", "encoding_format", "dimensions", "truncate", "truncation_direction"),
    *("add_special", "parse_special", "with_pieces", "add_special_tokens", "skip_special_tokens"),
    *("add_generation_prompt", "prompt_name"),
}


def _route(endpoint: Endpoint) -> _ServerPath | None:
    return _ROUTES.get(endpoint.path.rstrip("/").rpartition("/")[2])


def _is_server_request(endpoint: Endpoint, body: Mapping[str, Any]) -> bool:
    """Whether this is a request in the native API of a model server."""
    route, fields = _route(endpoint) or _ServerPath(), body.keys()
    if any(fields >= set(names.split()) for names in (*route.telling, *_ON_ANY_PATH)):
        return True
    if "inputs" in body and isinstance(given := body.get("parameters"), dict) and _GENERATION & given.keys():
        return True
    return endpoint.loopback and any(fields - _SETTINGS == {name} for name in route.bare)


def is_from_llm_sdk(request: Request) -> bool:
    return bool(_LLM_SDK.search(request.headers.get("user-agent", "")))


def _has_llm_fields(request: Request, endpoint: Endpoint, body: dict[str, Any]) -> bool:
    # The test's own app may well have a route called /api/chat or /v1/files, but not these fields.
    if ("model" in body or body.keys() >= {"purpose", "file"}) and (
        endpoint.api is not OTHER or _API_PATH.search(endpoint.path)
    ):
        return True
    is_gateway = not endpoint.loopback and body.keys() >= {"model", "messages"}
    return request.method == "POST" and (is_gateway or _is_server_request(endpoint, body))


def is_llm_call(request: Request, endpoint: Endpoint, document: Any) -> bool:
    """Whether to capture the call even on loopback. `document` is its body, or None to go by its head."""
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
    return _route(endpoint) is not None and is_llm_call(request, endpoint, request.json)


def runs_a_model(request: Request, endpoint: Endpoint) -> bool:
    """Whether a model works on this call. A provider also has files, jobs, lists and token counts."""
    if request.method != "POST" or _COUNTING_PATH.search(endpoint.path):
        return endpoint.api.is_socket
    body = codings.steady(request).json
    fields = body if isinstance(body, dict) else {}
    if endpoint.api is not OTHER or _MODEL_PATH.search(endpoint.path):
        # Other services have such paths too: /v1/messages may send an SMS.
        return bool(endpoint.known or endpoint.model or "model" in fields or is_from_llm_sdk(request))
    return _is_server_request(endpoint, fields)


def may_be_llm_call(request: Request, endpoint: Endpoint) -> bool:
    """Whether a body that has not been read yet could make this an LLM call."""
    is_json = request.headers.get("content-type", "").startswith("application/json")
    is_likely = is_json or (endpoint.path != "/" and _route(endpoint) is not None)
    return (request.method == "POST" and is_likely) or is_llm_call(request, endpoint, {"model": None})


def _has_run_a_model(call: Call) -> bool:
    request, endpoint, api = call.request, call.endpoint, call.endpoint.api
    if isinstance(api, SocketApi) and call.response.is_ok:  # a turn may only set the session up
        return any(api.is_first(event) or api.is_last(b"", event) for event in call.events)
    if runs_a_model(request, endpoint):
        return True
    if request.method != "POST" or (api is OTHER and not is_llm_call(request, endpoint, request.json)):
        return False
    # In an API that we do not know, or with no model named, the counts or the prompt have to tell.
    if call.usage.input_tokens is not None:
        return True
    return bool(call.model) and "messages" in (request.json or ()) and not endpoint.path.endswith("tokens")


class CallKind(Enum):
    MODEL = auto()  # a model works on it, for an answer or an embedding
    FETCH = auto()  # it gets an answer that an earlier call asked for
    SERVICE = auto()  # anything else at a provider: files, jobs, lists, token counts, a session's set-up
    OTHER = auto()  # its bodies may be private, and are not read as a conversation

    @classmethod
    def of(cls, call: Call) -> CallKind:
        if fetched_id(call):
            return cls.FETCH
        if _has_run_a_model(call):
            return cls.MODEL
        return cls.SERVICE if call.endpoint.known or call.endpoint.api is not OTHER else cls.OTHER
