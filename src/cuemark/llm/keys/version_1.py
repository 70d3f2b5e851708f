"""The key of format version 1, under which a store that cannot be searched still holds its older calls.

Nothing here may change.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from cuemark.llm.endpoints import Endpoint
from cuemark.llm.keys import keys
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy

_HEADERS = lazy(
    r"anthropic-version|extra-parameters|range|prefer|if-(none-)?match|x-amz-target|x-amzn-bedrock-.*"
    r"|x-goog-upload-(command|offset)|x-vertex-ai-llm-.*|(.*-)?(beta|model|provider|deployment|api-version)(-id)?"
)
_HOSTS_NOT_KNOWN = lazy(
    r"api\.\w+\.mistral\.ai|\w+-[\w-]*\.api\.openai\.com|aws-external-anthropic\..*|(.*[.-])?claude\.googleapis\.com"
)
_SETTINGS = ("generationConfig", "inferenceConfig", "options")


def _was_known(endpoint: Endpoint) -> bool:
    return endpoint.known and not (endpoint.site and _HOSTS_NOT_KNOWN.fullmatch(endpoint.host))


def kept_headers(endpoint: Endpoint, headers: Mapping[str, str], more: Collection[str]) -> dict[str, str]:
    """The headers that counted."""
    found = {name: value for name, value in headers.items() if name in more or _HEADERS.fullmatch(name)}
    had_no_api = endpoint.api.name in ("other", "gemini-interactions")
    if had_no_api and not _was_known(endpoint) and headers.get("accept", "*/*") != "*/*":
        found["accept"] = headers["accept"]
    if "anthropic-beta" in found:
        found["anthropic-beta"] = ",".join(sorted(map(str.strip, found["anthropic-beta"].split(","))))
    return found


def _body(endpoint: Endpoint, document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    api, body = endpoint.api, {}
    inert = api.tags | {"store"} if api.name in ("openai-chat", "openai-responses") else api.tags
    for name, value in document.items():
        if type(value) is float:
            body[name] = keys.whole(value)
        elif name in _SETTINGS and isinstance(value, dict):
            body[name] = {setting: keys.whole(item) for setting, item in value.items()}
        elif name not in inert and (name != "stream" or type(value) is not bool):
            body[name] = value
    api.normalise(body)
    return body


def key_of(request: Request, endpoint: Endpoint, tenant: str, more_headers: Collection[str]) -> str:
    provider = endpoint.provider if _was_known(endpoint) else endpoint.site or endpoint.provider
    headers = kept_headers(endpoint, request.headers, more_headers)
    envelope = [tenant, provider, endpoint.site, request.method, endpoint.plain, headers]
    digest = keys.digest(envelope, _body(endpoint, request.json), request.body)
    is_streamed = endpoint.streamed
    if not is_streamed and isinstance(request.json, dict):
        is_streamed = request.json.get("stream", endpoint.api.streams_by_default) in (True, "true")
    return keys.STREAM + digest if is_streamed else digest
