"""From a URL to the provider and the API behind it."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from cuemark.llm.apis.common.base import Api, Body
from cuemark.llm.apis.registry import APIS
from cuemark.llm.apis.sockets import SOCKET_APIS
from cuemark.secrets import markers, roles
from cuemark.wire.patterns import lazy

OTHER = Api()

# Providers with one host, for which the name says all that the host does.
HOSTS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
    "api.cohere.com": "cohere",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "xai",
    "api.cerebras.ai": "cerebras",
    "api.fireworks.ai": "fireworks",
    "openrouter.ai": "openrouter",
    "ollama.com": "ollama",
    "router.huggingface.co": "huggingface",
}
# Providers with a host for each region or resource, which counts beside the name.
_HOST_FAMILIES = {
    "azure": lazy(r".+\.(openai|cognitiveservices|services\.ai|models\.ai)\.azure\.com"),
    "bedrock": lazy(r"bedrock[\w-]*\.[\w-]+\.(amazonaws\.com|api\.aws)"),
    "vertex": lazy(r"([\w-]+-)?aiplatform(\.[\w.]+)?\.googleapis\.com"),
    "openai": lazy(r"[\w-]+\.api\.openai\.com"),
    "anthropic": lazy(r"aws-external-anthropic\.[\w-]+\.api\.aws|([\w-]+[.-])?claude\.googleapis\.com"),
    "mistral": lazy(r"api\.\w+\.mistral\.ai"),
    "cohere": lazy(r"api\.cohere\.ai"),
    "together": lazy(r"api\.together\.(xyz|ai)"),
}
PROVIDERS = frozenset({*HOSTS.values(), *_HOST_FAMILIES})
# Where Codex finds OpenAI's API under a ChatGPT login. A replay without the login has the same keys.
_CODEX_LOGIN = "/backend-api/codex/"

_USUAL_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}

ProviderNames = tuple[tuple[str, str], ...]  # base URL and provider name, longest URL first


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where a request goes. Nothing in it is secret."""

    provider: str
    api: Api
    host: str
    port: int | None
    path: str
    loopback: bool
    known: bool  # a well-known provider, or one that the user named
    site: str  # the host, where the provider's name does not imply it
    plain: str  # the path and query of the same call without streaming
    model: str | None
    streamed: bool

    def model_of(self, body: Body) -> str:
        """The model that the path names, or else the request's body. Empty if neither does."""
        return str(self.model or body.get("model") or "")

    def named(self, provider: str) -> Endpoint:
        """The same endpoint under the name that a recording gives its provider, if it gives one."""
        return (
            self if provider in ("", self.provider) else replace(self, provider=provider, site="", known=True)
        )


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _given_name(host: str, port: int | None, path: str, names: ProviderNames) -> str | None:
    for base, name in names:
        parts = urlsplit(base)
        base_host = parts.hostname or ""
        if is_loopback(base_host):
            here = is_loopback(host) and parts.port in (None, port)
        else:
            here = host == base_host and port == (None if parts.port in (80, 443) else parts.port)
        if here and f"{path}/".startswith(parts.path.rstrip("/") + "/"):
            return name
    return None


@lru_cache(maxsize=2048)
def resolve(url: str, names: ProviderNames = ()) -> Endpoint:
    parts = urlsplit(url)
    host = parts.hostname or ""
    port = None if parts.port == _USUAL_PORTS.get(parts.scheme) else parts.port
    loopback = is_loopback(host)
    site = "" if loopback else host if port is None else f"{host}:{port}"
    if site == "chatgpt.com" and parts.path.startswith(_CODEX_LOGIN):
        same = url.replace(site, "api.openai.com", 1).replace(_CODEX_LOGIN, "/v1/", 1)
        return replace(resolve(same, names), host=host, path=parts.path)
    provider = _given_name(host, port, parts.path, names) or HOSTS.get(site)
    if provider:
        site = ""
    else:
        provider = next((name for name, family in _HOST_FAMILIES.items() if family.fullmatch(host)), None)

    is_socket = parts.scheme in ("ws", "wss")
    apis = SOCKET_APIS if is_socket else APIS
    api, route = next(((a, m) for a in apis if (m := re.search(a.path, unquote(parts.path)))), (OTHER, None))
    if api.has_common_path and not (provider or loopback):
        api, route = OTHER, None
    scrubbed = roles.scrub_url(url, llm=bool(provider or route))[0]
    clean = urlsplit(markers.ANY_CREDENTIAL.sub(markers.REDACTED, scrubbed))
    # botocore escapes the colon of a model id and other SDKs do not.
    path = (unquote(clean.path) if route else clean.path) or "/"
    found = match.groupdict() if (match := re.search(api.path, path)) else {}
    pairs = parse_qsl(clean.query, keep_blank_values=True, encoding="latin-1")
    plain, query = api.plain_endpoint(path, [pair for pair in pairs if pair[1] != markers.REDACTED])
    if query:
        plain += "?" + urlencode(sorted(query, key=lambda pair: pair[0]))
    return Endpoint(
        provider=provider or site or "localhost",
        api=api,
        host=host,
        port=port,
        path=path,
        loopback=loopback,
        known=provider is not None,
        site=site,
        plain=plain,
        model=found.get("model"),
        streamed=is_socket or bool(found.get("stream")),
    )
