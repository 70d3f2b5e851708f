"""Recognising the calls whose answers replay makes up: trace uploads and token exchanges.

A made-up answer is silent, so each needs a known host or every part of a protocol. Any other call
is recorded.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import parse_qsl

from cuemark.llm.endpoints import Endpoint
from cuemark.wire.messages import Request

_OTLP = r"POST .*/v1/(traces|metrics|logs)"
# For each domain, what its tracing client sends by itself. These hosts also serve prompts, datasets and
# feature flags, which an app reads.
_UPLOADS = {
    r"smith\.langchain\.com": r"GET .*/info|POST .*/(runs(/batch|/multipart)?|feedback)|PATCH .*/runs/[^/]+",
    r"langfuse\.com": r"POST /api/public/(ingestion|scores)",
    r"logfire[\w-]*\.pydantic\.dev": r"GET /v1/info",
    r"sentry\.io": r"POST /api/\d+/\w+",
    r"posthog\.com": r"POST /(batch|capture|e|i/v\d+/.+)",
    r"honeycomb\.io": r"POST /1/(events|batch)/.+",
    r"([\w-]*intake[\w.-]*|agent[\w.]*)[.-]datadoghq\.(com|eu)": r".*",
    r"statsig\.anthropic\.com": r"POST /v1/(rgstr|log_event)",
    r"datadoghq\.(com|eu)": r"POST /api/(intake/.+|v\d/(series|distribution_points|check_run))",
    r"wandb\.ai": r"POST .*/(call/(start|end|upsert_batch)|calls/complete|file_stream)",
    r"arize\.com|traceloop\.com|ab\.chatgpt\.com": _OTLP,
    r"agentops\.ai": r"POST /v\d/((create|update)_\w+|auth/token|logs/upload)",
    r"(os-)?api\.agno\.com": r"POST .*/telemetry/.+",
    r"api\.openai\.com": r"POST /v1/traces/ingest",
    r"scarf\.sh|telemetry\.crewai\.com|events\.data\.microsoft\.com": r".*",
}
_TRACING_HOST = re.compile(rf"(.+\.)?({'|'.join(_UPLOADS)})")
_OTLP_OVER_GRPC = re.compile(r"/opentelemetry\.proto\.collector\.[\w.]+Service/Export")
_OTLP_FIELDS = frozenset({"resourceSpans", "resourceMetrics", "resourceLogs"})

_TOKEN_HOST = re.compile(
    r"oauth2\.googleapis\.com|(sts|iamcredentials)\.googleapis\.com|metadata\.google\.internal"
    r"|169\.254\.1(69\.254|70\.2|70\.23)|(sts|oidc|portal\.sso)(\.[\w-]+)?\.amazonaws\.com"
    r"|login\.microsoftonline\.com|iam\.cloud\.ibm\.com"
)
# On those hosts, these check or sign something, and the app reads the result.
_NOT_A_TOKEN = re.compile(r"(/tokeninfo|/introspect|/userinfo|/keys|:sign(Blob|Jwt))$")
_URN = "urn:ietf:params:oauth:grant-type:"
# The registered OAuth grants, and the fields that each requires.
_GRANTS = {
    "authorization_code": {"code"},
    "client_credentials": {"client"},
    "password": {"username", "password"},
    "refresh_token": {"refresh_token"},
    f"{_URN}device_code": {"device_code"},
    f"{_URN}jwt-bearer": {"assertion"},
    f"{_URN}saml2-bearer": {"assertion"},
    f"{_URN}token-exchange": {"subject_token", "subject_token_type"},
    "urn:openid:params:grant-type:ciba": {"auth_req_id"},
}
_MAX_GRANT_BYTES = 65536


def is_tracing_host(host: str) -> bool:
    return bool(_TRACING_HOST.fullmatch(host))


def is_protobuf(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("application/x-protobuf")


def is_trace_upload(request: Request, endpoint: Endpoint, document: Any) -> bool:
    line, headers = f"{request.method} {endpoint.path.rstrip('/')}", request.headers
    if is_tracing_host(endpoint.host) and any(
        re.fullmatch(rf"(.+\.)?({domain})", endpoint.host) and re.fullmatch(f"{upload}|{_OTLP}", line)
        for domain, upload in _UPLOADS.items()
    ):
        return True
    if request.method != "POST":
        return False
    if _OTLP_OVER_GRPC.fullmatch(endpoint.path):
        return True
    if line.endswith("/v1/traces/ingest"):  # the OpenAI Agents SDK, through a gateway
        return headers.get("openai-beta", "").startswith("traces=")
    is_otlp = is_protobuf(request) or (isinstance(document, dict) and bool(_OTLP_FIELDS & document.keys()))
    return is_otlp and (
        line.endswith(("/v1/traces", "/v1/metrics", "/v1/logs", "/v1/opamp"))
        or headers.get("user-agent", "").startswith("OTel-OTLP-Exporter")
    )


def fields_of(request: Request, document: Any) -> dict[str, Any]:
    """Those of a JSON object or a form."""
    return document if isinstance(document, dict) else dict(parse_qsl(request.body.decode("latin-1")))


def grant_of(request: Request) -> str:
    """The OAuth grant that it asks for, or else its method."""
    grant = str(fields_of(request, request.json).get("grant_type"))
    return grant if grant in _GRANTS else request.method


def is_token_exchange(request: Request, endpoint: Endpoint, document: Any) -> bool:
    if _TOKEN_HOST.fullmatch(endpoint.host):
        return not _NOT_A_TOKEN.search(endpoint.path)
    body = request.body
    if request.method != "POST" or len(body) > _MAX_GRANT_BYTES or b"grant_type" not in body:
        return False
    fields = fields_of(request, document)
    given = set(fields)
    is_basic = request.headers.get("authorization", "").lower().startswith("basic ")
    if is_basic or given & {"client_id", "client_secret", "client_assertion"}:
        given.add("client")
    required = _GRANTS.get(str(fields.get("grant_type")))
    return required is not None and required <= given
