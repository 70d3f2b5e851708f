"""The key of a call: SHA-256 of canonical JSON over all that can change its answer.

Unknown fields count. The order of fields does not, except the order of a schema's properties,
which models follow. Changing what is hashed changes the cassette format.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from cuemark.errors import CassetteError
from cuemark.masking import markers
from cuemark.providers.endpoints import OTHER, Endpoint, resolve
from cuemark.providers.request_headers import keyed
from cuemark.wire import jsonio
from cuemark.wire.messages import Request, fold_headers

STREAM = "stream:"
_SETTINGS = frozenset({"generationConfig", "inferenceConfig", "options"})
_SCHEMA = b'"properties":{'
_MAX_REMEMBERED_BYTES = 256 * 1024


def is_streamed(endpoint: Endpoint, document: Any) -> bool:
    if endpoint.streamed or not isinstance(document, dict):
        return endpoint.streamed
    return document.get("stream", endpoint.api.streams_by_default) in (True, "true")


def _whole(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def keyed_body(endpoint: Endpoint, document: Any) -> Any:
    """The part of a JSON body that counts. `document` is not changed."""
    if not isinstance(document, dict):
        return document
    api, body = endpoint.api, {}
    for name, value in document.items():
        if type(value) is float:  # Python writes 1.0 where JavaScript writes 1
            body[name] = _whole(value)
        elif name in _SETTINGS and isinstance(value, dict):
            body[name] = {setting: _whole(item) for setting, item in value.items()}
        elif name not in api.inert and (name != "stream" or type(value) is not bool):
            body[name] = value
    api.normalise(body)
    return body


def keyed_headers(
    endpoint: Endpoint, headers: Mapping[str, str], more: Collection[str] = ()
) -> dict[str, str]:
    found = keyed(headers, more)
    if endpoint.api is OTHER and not endpoint.known and headers.get("accept", "*/*") != "*/*":
        found["accept"] = headers["accept"]
    if "anthropic-beta" in found:  # SDKs build this list from a set
        found["anthropic-beta"] = ",".join(sorted(map(str.strip, found["anthropic-beta"].split(","))))
    return found


def property_orders(value: Any) -> list[list[str]]:
    """The property names of each schema in `value`, found in an order that field order cannot change."""
    orders, stack = [], [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            if isinstance(item.get("properties"), dict):
                orders.append(list(item["properties"]))
            stack += [item[name] for name in sorted(item, reverse=True)]
        elif isinstance(item, list):
            stack += reversed(item)
    return orders


@lru_cache(maxsize=32)
def _remembered_orders(as_sent: bytes) -> list[list[str]]:
    return property_orders(jsonio.parse(as_sent))


def _orders(body: Any, canonical: bytes) -> list[list[str]]:
    schemas = canonical.count(_SCHEMA)
    if not schemas:
        return []
    if isinstance(body, dict):
        # An agent sends the same tools each turn, and its long history rarely holds a schema.
        history = ("messages", "contents", "input")
        rest = jsonio.dump({name: value for name, value in body.items() if name not in history})
        if rest.count(_SCHEMA) == schemas and len(rest) <= _MAX_REMEMBERED_BYTES:
            return _remembered_orders(rest)
    return property_orders(body)


def key_of(
    request: Request, document: Any, endpoint: Endpoint, tenant: str = "", more_headers: Collection[str] = ()
) -> str:
    """The key of a scrubbed request whose parsed body is `document`."""
    if (counted := markers.as_keyed(request)) is not request:
        request, document = counted, jsonio.parse(markers.without_fingerprints(jsonio.dump(document)))
    if document is None:
        orders, canonical = [], b'"%s"' % hashlib.sha256(request.body).hexdigest().encode()
    else:
        body = keyed_body(endpoint, document)
        canonical = jsonio.dump(body, sort=True)
        orders = _orders(body, canonical)
    headers = keyed_headers(endpoint, request.headers, more_headers)
    kind = "bytes" if document is None else "json"
    envelope = [
        tenant,
        endpoint.provider,
        endpoint.site,
        request.method,
        endpoint.plain,
        headers,
        orders,
        kind,
    ]
    digest = hashlib.sha256(b"[%s," % jsonio.dump(envelope, sort=True))
    digest.update(canonical)
    digest.update(b"]")
    return STREAM + digest.hexdigest() if is_streamed(endpoint, document) else digest.hexdigest()


def _usual_endpoint(provider: str, document: Any) -> str:
    if provider == "anthropic":
        return "/v1/messages"
    is_responses = isinstance(document, dict) and "input" in document
    return "/v1/responses" if is_responses else "/v1/chat/completions"


def key(
    body: Any,
    *,
    provider: str,
    tenant: str = "",
    endpoint: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> str | None:
    """The key of a POST of `body` (JSON data, or bytes), or None if it cannot be encoded.

    `endpoint` is the URL's path and query. It defaults to the provider's chat endpoint.
    """
    from cuemark.masking.redaction import Redactor

    try:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
    except (TypeError, ValueError, RecursionError):
        return None
    base = "https://provider.invalid"
    url = base + (endpoint or _usual_endpoint(provider, jsonio.parse(data)))
    request = Redactor().request(Request("POST", url, fold_headers((headers or {}).items()), data), llm=True)
    try:
        return key_of(request, request.json, resolve(url, ((base, provider),)), tenant).removeprefix(STREAM)
    except CassetteError:  # nested too deeply
        return None


def stream_key(
    body: Any,
    *,
    provider: str,
    tenant: str = "",
    endpoint: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> str | None:
    """The key of the same call when streamed."""
    plain = key(body, provider=provider, tenant=tenant, endpoint=endpoint, headers=headers)
    return plain and STREAM + plain
