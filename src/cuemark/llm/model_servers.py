"""The native APIs of model servers: llama.cpp, TGI, TEI, SGLang and vLLM.

Their paths are common words, and most of their requests name no model, so the fields have to tell.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cuemark.llm.endpoints import Endpoint


@dataclass(frozen=True, slots=True)
class _ServerPath:
    """Each string is a set of fields, all of which a request has.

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


def has_path(endpoint: Endpoint) -> bool:
    return _route(endpoint) is not None


def takes(endpoint: Endpoint, body: Mapping[str, Any]) -> bool:
    """Whether this is a request in the native API of a model server."""
    route, fields = _route(endpoint) or _ServerPath(), body.keys()
    if any(fields >= set(names.split()) for names in (*route.telling, *_ON_ANY_PATH)):
        return True
    if "inputs" in body and isinstance(given := body.get("parameters"), dict) and _GENERATION & given.keys():
        return True
    return endpoint.loopback and any(fields - _SETTINGS == {name} for name in route.bare)
