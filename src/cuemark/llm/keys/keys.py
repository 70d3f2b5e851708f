"""The key of a call: SHA-256 of canonical JSON over all that can change its answer.

Every header counts but credentials and known noise. Unknown fields count, and no default is assumed. The
order of fields does not count, except that of a schema's properties, which models follow. A recording is
found by the key that its request has today.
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
from cuemark.llm.keys import bad_logins, keyed_lists
from cuemark.llm.keys.keyed_lists import SCHEMA, Items
from cuemark.secrets import markers
from cuemark.secrets.find import cookies
from cuemark.wire import jsonio
from cuemark.wire.messages import Request, fold_headers
from cuemark.wire.patterns import lazy

STREAM = "stream:"
# Other endpoints that take a model's input.
_MODEL_INPUT = lazy(r"[/:](embed(dings|Content)?|rerank|count_?[tT]okens|input_tokens|interactions)$")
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

# Where providers take a credential. The scrubber knows of more, and removes those before the key is made.
_CREDENTIALS = frozenset(
    {
        "authorization",
        "proxy-authorization",
        "cookie",
        "x-api-key",
        "api-key",
        "x-goog-api-key",
        "x-amz-security-token",
    }
)

_PAYERS = r"openai-(organization|project)|anthropic-(organization|workspace)-id|x-goog-user-project"
_NOISE = lazy(
    "|".join(
        (
            # How the message travels.
            r":.*|host|connection|keep-alive|te|trailer|expect|priority|via|forwarded|http2-settings",
            r"proxy-connection|x-forwarded-(for|port|proto)|accept-(encoding|charset)|cache-control|pragma",
            r"(content|transfer)-encoding|content-length|x-amz-(trailer|decoded-content-length)",
            # Worked out from the body or from the time.
            r"(x-(amz|ms)-)?date|x-(request-)?timestamp|(x-)?nonce|x-request-start|(content-)?digest",
            r"content-md5|x-amz-(content-sha256|(sdk-)?checksum-(?!mode).*|region-set)|x-goog-hash",
            # Which client this is, how long it waits and how often it has tried.
            r"(.*-)?user-?agent|x-(stainless|fern|speakeasy)-.*|amz-sdk-.*|x-goog-(api-client|request-params)",
            r"sec-(ch-ua.*|purpose|fetch-.*)|x-amzn-query-mode|x-ms-client-(sku|ver|os|cpu)|x-client-(name|version)|(.*-)?sdk-(name|version)",
            r"(x-)?(server|request|read)-timeout(-ms)?|(x-)?retry-(count|attempt)|x-ms-return-client-request-id",
            r"xai-sdk-language|grpc-(timeout|message-type|internal-encoding-request)",
            r"http-referer|x-title|x-openrouter-(title|categories)|.*-3rd-party-integration",
            r"anthropic-(dangerous-direct-browser-access|worker-id)|x-litellm-(call-id|version)",
            # Ids that are new for each request or run.
            r"(.*-)?(request|correlation|invocation|trace|span)-?id|(.*-)?idempotency-(key|token|id)",
            r"x-amzn-client-token|repeatability-first-sent|x-pydantic-ai-conversation-id|x-grok-conv-id",
            r"x-deepgram-session-id|x-session-affinity",
            # Tracers.
            r"traceparent|tracestate|baggage|b3|x-b3-.*|sentry-trace|x-datadog-.*|dd-pathway-ctx.*|newrelic",
            r"x-newrelic-.*|uberctx-.*|ot-(tracer|baggage)-.*|x-cloud-trace-context|grpc-trace-bin|sw8(-.*)?",
            r"elastic-apm-traceparent|x-instana-.*|x-dynatrace|x-honeycomb-trace|(request|correlation)-context",
            r"langsmith-(trace|metadata|tags|project)|x-bt-parent|helicone-(session|property)-.*",
            # Who pays. SDKs take these from the environment.
            _PAYERS,
            r"x-hf-bill-to|x-allowed-locations",
            # Tags for the provider's logs.
            r"x-amzn-bedrock-request-metadata",
            # What a stored request says about itself.
            r"cuemark-(unknown|folders|login|logged|transcript)",
        )
    )
)
# What libraries say when the app says nothing. The key has the body, and whether the call streams.
_USUAL_TYPES = lazy(
    r"[^/]*|\*/\*|text/(plain|event-stream)|multipart/form-data|application/(json|x-ndjson|jsonl|octet-stream"
    r"|x-www-form-urlencoded|x-amz-json-1\.[01]|vnd\.amazon\.eventstream)"
)
_TYPED = frozenset({"accept", "content-type", "x-amzn-bedrock-accept"})
_LOGIN_FLAG = "oauth-2025-04-20"  # Anthropic's SDK adds it when the credential is a login and not a key


@lru_cache(maxsize=256)
def _not_noise(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(name for name in names if name not in _CREDENTIALS and not _NOISE.fullmatch(name)))


@lru_cache(maxsize=256)
def _are_usual(types: str) -> bool:
    return all(_USUAL_TYPES.fullmatch(one.partition(";")[0].strip().lower()) for one in types.split(","))


@lru_cache(maxsize=64)
def _beta_flags(flags: str) -> str:
    """The beta flags, sorted, since SDKs build this list from a set."""
    return ",".join(sorted({flag.strip() for flag in flags.split(",")} - {_LOGIN_FLAG}))


def keyed_headers(
    endpoint: Endpoint, headers: Mapping[str, str], more: Collection[str] = ()
) -> dict[str, str]:
    """The headers that are in the key. Those in `more` always are."""
    found = {}
    for name in _not_noise(tuple(headers)):
        value = headers[name]
        if name == "accept" and endpoint.api is OTHER and not endpoint.known:
            if value != "*/*":  # an ordinary server may well have HTML and JSON at one URL
                found[name] = value
        elif name not in _TYPED or not _are_usual(value):
            found[name] = value
    if found.get("accept", "").startswith("text/html,application/xhtml+xml"):
        found["accept"] = "text/html"  # the rest is the image formats of a browser's version
    if "cookie" in headers and not endpoint.known and (settings := cookies.settings(headers["cookie"])):
        found["cookie"] = settings
    for name in more:
        if name in headers:
            found[name] = headers[name]
    if "anthropic-beta" in found and (flags := _beta_flags(found.pop("anthropic-beta"))):
        found["anthropic-beta"] = flags
    return found


def cache_headers(endpoint: Endpoint, headers: Mapping[str, str]) -> dict[str, str]:
    """Those that may choose which prompt cache a call reaches. An AWS signature counts by its key's id."""
    accounts = (name for name in headers if name in _CREDENTIALS - {"cookie"} or re.fullmatch(_PAYERS, name))
    return keyed_headers(endpoint, headers) | {name: headers[name].partition("/")[0] for name in accounts}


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
        elif is_for_model and name in keyed_lists.MESSAGES:
            value = keyed_lists.without_nulls(value)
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
    try:
        hashed = hashlib.sha256(orjson.dumps(envelope))
    except orjson.JSONEncodeError:  # a lone surrogate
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
