"""Which request headers are in the key: all but credentials and those known not to change the answer."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.secrets.find import cookies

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

_NOISE = re.compile(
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
            r"openai-(organization|project)|anthropic-(organization|workspace)-id|x-goog-user-project",
            r"x-hf-bill-to|x-allowed-locations",
            # Tags for the provider's logs.
            r"x-amzn-bedrock-request-metadata",
            # What a stored request says about itself.
            r"cuemark-(unknown|folders|login)",
        )
    )
)
# What libraries say when the app says nothing. The key has the body, and whether the call streams.
_USUAL_TYPES = re.compile(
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


def _settings(flags: str) -> str:
    """The beta flags, sorted, since SDKs build this list from a set."""
    return ",".join(sorted({flag.strip() for flag in flags.split(",")} - {_LOGIN_FLAG}))


def _counts(name: str, types: str, endpoint: Endpoint) -> bool:
    if name == "accept" and endpoint.api is OTHER and not endpoint.known:
        return types != "*/*"  # an ordinary server may well have HTML and JSON at one URL
    return not _are_usual(types)


def keyed_headers(
    endpoint: Endpoint, headers: Mapping[str, str], more: Collection[str] = ()
) -> dict[str, str]:
    """The headers that are in the key. Those in `more` always are."""
    found = {}
    for name in _not_noise(tuple(headers)):
        if name not in _TYPED or _counts(name, headers[name], endpoint):
            found[name] = headers[name]
    if found.get("accept", "").startswith("text/html,application/xhtml+xml"):
        found["accept"] = "text/html"  # the rest is the image formats of a browser's version
    if "cookie" in headers and not endpoint.known and (settings := cookies.settings(headers["cookie"])):
        found["cookie"] = settings
    for name in more:
        if name in headers:
            found[name] = headers[name]
    if "anthropic-beta" in found and (flags := _settings(found.pop("anthropic-beta"))):
        found["anthropic-beta"] = flags
    return found
