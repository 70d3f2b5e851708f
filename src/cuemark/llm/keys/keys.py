"""The key of a call: SHA-256 of canonical JSON over all that can change its answer.

Unknown fields count, and no default is assumed. The order of fields does not count, except that of a
schema's properties, which models follow. A recording is found by the key that its request has today.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from typing import Any

import orjson

from cuemark.errors import CassetteError
from cuemark.llm.endpoints import OTHER, PROVIDERS, Endpoint, resolve
from cuemark.llm.keys import bad_logins, keyed_lists, nulls
from cuemark.llm.keys.keyed_lists import SCHEMA, Items
from cuemark.llm.keys.request_headers import keyed_headers as keyed_headers
from cuemark.secrets import markers
from cuemark.wire import jsonio
from cuemark.wire.messages import Request, fold_headers

STREAM = "stream:"
# Other endpoints that take a model's input.
_MODEL_INPUT = re.compile(r"[/:](embed(dings|Content)?|rerank|count_?[tT]okens|input_tokens|interactions)$")
_SETTINGS = frozenset({"generationConfig", "inferenceConfig", "options"})
_ANY_TAG = "<any>"
# Where the API of a provider is not under /v1 of its one host.
_BASES = {
    "fireworks": "/inference/v1",
    "google": "/v1beta/openai",
    "groq": "/openai/v1",
    "openrouter": "/api/v1",
    "together": "https://api.together.xyz/v1",
}
_MAX_REMEMBERED_BYTES = 256 * 1024


def is_streamed(endpoint: Endpoint, document: Any) -> bool:
    if endpoint.streamed or not isinstance(document, dict):
        return endpoint.streamed
    asked = document.get("stream")
    return endpoint.api.streams_by_default if asked is None else asked in (True, "true")


def whole(value: Any) -> Any:
    """A whole float as an int, since Python writes 1.0 where JavaScript writes 1."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _in_any_order(choice: Any) -> Any:
    """The tools that a `tool_choice` allows are a set, and frameworks build the list from one."""
    if isinstance(choice, dict) and isinstance(choice.get("allowed_tools"), dict):
        return choice | {"allowed_tools": _in_any_order(choice["allowed_tools"])}
    if isinstance(choice, dict) and isinstance(choice.get("tools"), list):
        return choice | {"tools": sorted(choice["tools"], key=partial(jsonio.dump, sort=True))}
    return choice


def keyed_body(endpoint: Endpoint, document: Any) -> Any:
    """The part of a JSON body that counts. `document` is not changed, and the result must not be."""
    if not isinstance(document, dict):
        return document
    api, body = endpoint.api, {}
    is_for_model = (api is not OTHER and not api.is_socket) or _MODEL_INPUT.search(endpoint.path)
    for name, value in document.items():
        kind = type(value)
        if name == "stream" and (kind is bool or (value is None and is_for_model)):
            continue
        if name in api.tags and value is not None and endpoint.provider in PROVIDERS:
            value = _ANY_TAG  # a gateway may route by it
        elif kind is float:
            value = whole(value)
        elif kind is dict and name in _SETTINGS:
            value = {setting: whole(item) for setting, item in value.items()}
        elif is_for_model and kind is list and name in keyed_lists.LISTS:
            value = keyed_lists.keyed(name, value, api.legal_id(endpoint.provider))
        elif is_for_model and name in nulls.MESSAGES:
            value = nulls.trimmed(value)
        elif is_for_model and name == "tool_choice":
            value = _in_any_order(value)
        body[name] = value
    api.normalise(body)
    return body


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


def _orders_in(as_sent: bytes) -> list[list[str]]:
    return property_orders(jsonio.parse(as_sent))


_remembered_orders = lru_cache(maxsize=32)(_orders_in)


def _canonical(body: Any) -> tuple[bytes, list[list[str]]]:
    """Sorted JSON, and the order of each schema's properties."""
    if not isinstance(body, dict) or Items not in map(type, body.values()):
        canonical = jsonio.dump(body, sort=True)
        return canonical, property_orders(body) if SCHEMA in canonical else []
    # An agent sends the same tools each turn, and a long history that was written before and has no schema.
    written = {
        name: orjson.Fragment(value.canonical) if type(value) is Items and value.canonical else value
        for name, value in body.items()
    }
    try:
        canonical = orjson.dumps(written, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        canonical = jsonio.dump(body, sort=True)
    rest = jsonio.dump(
        {n: v for n, v in body.items() if type(v) is not Items or v.has_schema or not v.canonical}
    )
    if SCHEMA not in rest:
        return canonical, []
    return canonical, (_remembered_orders if len(rest) <= _MAX_REMEMBERED_BYTES else _orders_in)(rest)


def digest(envelope: list[Any], body: Any, data: bytes) -> str:
    """`body` is what counts of the JSON in `data`, or None if that is not JSON."""
    if body is None:
        envelope, canonical = [*envelope, [], "bytes"], b'"%s"' % hashlib.sha256(data).hexdigest().encode()
    else:
        canonical, orders = _canonical(body)
        envelope = [*envelope, orders, "json"]
    hashed = hashlib.sha256(b"[%s," % jsonio.dump(envelope, sort=True))
    hashed.update(canonical)
    hashed.update(b"]")
    return hashed.hexdigest()


def key_of(
    request: Request, document: Any, endpoint: Endpoint, tenant: str = "", more_headers: Collection[str] = ()
) -> str:
    """The key of a scrubbed request whose parsed body is `document`."""
    if (counted := markers.as_keyed(request)) is not request:
        request, document = counted, jsonio.parse(markers.without_fingerprints(jsonio.dump(document)))
    headers = keyed_headers(endpoint, request.headers, more_headers)
    envelope = [tenant, endpoint.provider, endpoint.site, request.method, endpoint.plain, headers]
    plain = digest(envelope, keyed_body(endpoint, document), request.body)
    return STREAM + plain if is_streamed(endpoint, document) else plain


def exact(request: Request, endpoint: Endpoint, tenant: str, more_headers: Collection[str]) -> str:
    """A digest that two requests share only if their keys are made of the very same bytes."""
    headers = keyed_headers(endpoint, request.headers, more_headers)
    envelope = tenant, endpoint.provider, endpoint.site, request.method, endpoint.plain, headers
    hashed = hashlib.sha256(jsonio.dump(envelope))
    hashed.update(STREAM.encode() * endpoint.streamed)  # where the path asks for it, `plain` does not say
    hashed.update(request.body)
    return hashed.hexdigest()[:32]


def _usual_endpoint(provider: str, document: Any) -> str:
    fields = document if isinstance(document, dict) else {}
    if provider == "anthropic":
        return "/v1/messages"
    if provider == "cohere":
        return "/v1/chat" if "message" in fields else "/v2/chat"
    return _BASES.get(provider, "/v1") + ("/responses" if "input" in fields else "/chat/completions")


def _destination(provider: str, endpoint: str) -> tuple[str, Endpoint]:
    """A provider that is not known by name is named by its host."""
    is_host = "." in provider
    base = f"https://{provider if is_host else 'provider.invalid'}"
    url = endpoint if endpoint.startswith(("http://", "https://")) else base + endpoint
    found = resolve(url)
    return url, found if is_host or found.provider == provider else resolve(
        url, ((url.partition("?")[0], provider),)
    )


def key(
    body: Any,
    *,
    provider: str,
    tenant: str = "",
    endpoint: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> str | None:
    """The key under which a store holds a POST of `body` (JSON data, or bytes). None if it is neither.

    `endpoint` is the URL's path and query, or the whole URL where its host counts, as at Azure.
    It defaults to the provider's chat endpoint.
    """
    from cuemark.secrets.redaction import Redactor

    try:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
    except (TypeError, ValueError, RecursionError):
        return None
    url, destination = _destination(provider, endpoint or _usual_endpoint(provider, jsonio.parse(data)))
    request = bad_logins.labelled(Request("POST", url, fold_headers((headers or {}).items()), data))
    request = Redactor().request(request, llm=True)
    try:
        return key_of(request, request.json, destination, tenant).removeprefix(STREAM)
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
    """The key of a streamed call: "stream:" and what `key` gives for the same arguments."""
    plain = key(body, provider=provider, tenant=tenant, endpoint=endpoint, headers=headers)
    return plain and STREAM + plain
