"""Recognising the calls that are never stored: trace uploads, token exchanges, and agents' own traffic.

A made-up answer is silent, so each needs a known host or every part of a protocol. Any other call
is recorded.
"""

from __future__ import annotations

import re
from typing import Any, Literal
from urllib.parse import parse_qsl

from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.wire import jsonio
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy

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
_TRACING_HOST = lazy(rf"(.+\.)?({'|'.join(_UPLOADS)})")
_OTLP_OVER_GRPC = lazy(r"/opentelemetry\.proto\.collector\.[\w.]+Service/Export")
_OTLP_FIELDS = frozenset({"resourceSpans", "resourceMetrics", "resourceLogs"})

_TOKEN_HOST = lazy(
    r"oauth2\.googleapis\.com|(sts|iamcredentials)\.googleapis\.com|metadata\.google\.internal"
    r"|169\.254\.1(69\.254|70\.2|70\.23)|(sts|oidc|portal\.sso)(\.[\w-]+)?\.amazonaws\.com"
    r"|login\.microsoftonline\.com|iam\.cloud\.ibm\.com"
)
# On those hosts, these check or sign something, and the app reads the result.
_NOT_A_TOKEN = lazy(r"(/tokeninfo|/introspect|/userinfo|/keys|:sign(Blob|Jwt))$")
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


SideRole = Literal["withheld", "tracing", "download"]

_Places = dict[SideRole, tuple[str, ...]]

# "withheld": their answers change the prompt or the tools, so a recording must do without them too.
# "download": the account, its policies, and updates. A made-up token would be saved over the user's login.
_CLAUDE_CLIENTS = ("claude-c", "Bun/", "axios/")  # itself, its runtime and its HTTP library
_ANTHROPIC = r"api\.anthropic\.com"
_OF_CLAUDE: _Places = {
    "withheld": (
        rf"{_ANTHROPIC}/(api/(eval[\w-]*|features|claude_cli/bootstrap|model_selector)|v1/mcp_servers)",
        r"downloads\.claude\.ai/(model-catalog|claude-code-releases/plugins)",
    ),
    "tracing": (rf"{_ANTHROPIC}/api/(event_logging|claude_code/metrics)",),
    "download": (
        rf"{_ANTHROPIC}/(api/(claude_\w+|oauth|organizations?|directory)|mcp-registry)",
        r"(platform\.claude\.com|console\.anthropic\.com)/v1/oauth",
        r"downloads\.claude\.ai|storage\.googleapis\.com/claude-code-dist-[\w-]+",
        r"raw\.githubusercontent\.com/anthropics/claude-code/.*CHANGELOG\.md",
    ),
}
_TITLE = "You are naming a coding session"
_CHATGPT = r"chatgpt\.com/backend-api"
_PLUGINS = r"(github\.com|api\.github\.com/repos|codeload\.github\.com)/openai/plugins(\.git)?"
_OF_CODEX: _Places = {
    "withheld": (rf"{_CHATGPT}/(ps|plugins|connectors|wham/apps)", _PLUGINS),
    "tracing": (rf"{_CHATGPT}/codex/analytics-events",),
    "download": (
        r"auth\.openai\.com",
        rf"{_CHATGPT}/(wham|accounts)",
        r"(api\.github\.com/repos|raw\.githubusercontent\.com)/openai/codex",
    ),
}
_OF_GIT: _Places = {"withheld": (_PLUGINS,)}  # Codex runs it to fetch its plugins


def is_codex_socket(request: Request) -> bool:
    """On a WebSocket, Codex warms up in a race with its first turn. Refused one with a 426, it uses HTTP."""
    is_for_turns = "x-codex-window-id" in request.headers and request.url.endswith("/responses")
    return is_for_turns and "sec-websocket-key" in request.headers


def _asks_for_a_title(request: Request) -> bool:
    """That races with the turn, and with the exit. Only its system prompt sets it apart."""
    if "x-app" not in request.headers or _TITLE.encode() not in request.body:
        return False
    blocks = jsonio.objects(jsonio.dig(request.json, "system"))
    return any(str(block.get("text")).startswith(_TITLE) for block in blocks)


def _role_at(places: _Places, host: str, endpoint: Endpoint) -> SideRole | None:
    if endpoint.api is OTHER:
        for found, patterns in places.items():
            if re.match(rf"({'|'.join(patterns)})(/|$)", host + endpoint.path):
                return found
    return None


def agents_role(request: Request, endpoint: Endpoint) -> SideRole | None:
    """For what Claude Code and Codex send beside their calls to a model.

    It comes from timers and caches, so no two runs send the same, and its answers describe the account.
    """
    headers = request.headers
    if "originator" in headers:
        if is_codex_socket(request) or "/models?client_version=" in request.url:
            return "withheld"
        # Codex can be told to find ChatGPT at another host.
        is_chatgpt = "chatgpt-account-id" in headers and endpoint.path.startswith("/backend-api/")
        return _role_at(_OF_CODEX, "chatgpt.com" if is_chatgpt else endpoint.host, endpoint)
    client = headers.get("user-agent", "")
    if client.startswith(_CLAUDE_CLIENTS):
        if _asks_for_a_title(request):
            return "withheld"
        # Claude Code warms up a connection to its base URL, which may be a gateway that the user has named.
        is_warm_up = endpoint.known and endpoint.path.endswith("/api/hello")
        return "download" if is_warm_up else _role_at(_OF_CLAUDE, endpoint.host, endpoint)
    return _role_at(_OF_GIT, endpoint.host, endpoint) if client.startswith("git/") else None
