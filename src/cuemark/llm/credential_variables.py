"""The environment variables that a call's credentials came from, and that a replay must therefore set."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

from cuemark.llm.calls import Call
from cuemark.secrets import looks, markers
from cuemark.secrets.find import cookies
from cuemark.secrets.names import is_secret_header
from cuemark.wire import jsonio
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy
from cuemark.wire.protocols import grpc

# A stored request's note of who sent it. It holds no secret, and is not in the key.
LOGIN = "cuemark-login"
UNSURE = "?"

AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_USUAL = {
    "azure": "AZURE_OPENAI_API_KEY",
    "google": "GEMINI_API_KEY",
    "cohere": "CO_API_KEY",
    "huggingface": "HF_TOKEN",
    "claude-cli": "ANTHROPIC_API_KEY",
    **{
        provider: f"{provider.upper()}_API_KEY"
        for provider in (
            *("openai", "anthropic", "mistral", "groq", "deepseek", "xai"),
            *("cerebras", "fireworks", "openrouter", "together"),
        )
    },
}
_PROVIDERS = {name: provider for provider, name in _USUAL.items()} | {
    "ANTHROPIC_API_KEY": "anthropic",
    "ANTHROPIC_AUTH_TOKEN": "anthropic",
    "CLAUDE_CODE_OAUTH_TOKEN": "anthropic",
    "CODEX_API_KEY": "openai",
    "AZURE_API_KEY": "azure",
    "AZURE_OPENAI_AD_TOKEN": "azure",
    "GOOGLE_API_KEY": "google",
    "GOOGLE_GENERATIVE_AI_API_KEY": "google",
    "COHERE_API_KEY": "cohere",
    "OLLAMA_API_KEY": "ollama",
    "AWS_BEARER_TOKEN_BEDROCK": "bedrock",
}
_BY_PREFIX = {
    "sk-ant-": "anthropic",
    "sk-proj-": "openai",
    "sk-svcacct-": "openai",
    "sk-or-": "openrouter",
    "gsk_": "groq",
}
_OTHER_KEYS = frozenset({*AWS, "AWS_BEARER_TOKEN_BEDROCK"})
_CREDENTIAL = lazy(r"(key|token|secret|password|credentials?|auth|authorization|(?<![a-z])pat)$", re.I)
_SIGNED = lazy(r"AWS4-\S+ Credential=")
_MIN_DISTINCT = 16  # a shorter value can equal an unrelated variable by chance
_MAX_FORM_BYTES = 65536


def is_api_key(name: str) -> bool:
    """Whether a client is likely to refuse to start without this variable."""
    return name.endswith(("_API_KEY", "_TOKEN")) or name in _OTHER_KEYS


def of_providers(environ: Mapping[str, str]) -> dict[str, str]:
    """Each real key of a provider that a variable holds, whole or in a longer value, with that provider."""
    long = {name: value for name, value in environ.items() if len(value) >= _MIN_DISTINCT}
    owners = {value: _PROVIDERS[name] for name, value in long.items() if name in _PROVIDERS}
    for prefix, provider in _BY_PREFIX.items():
        owners |= dict.fromkeys(
            re.findall(rf"(?<![\w-]){prefix}[\w-]{{12,}}", " ".join(long.values())), provider
        )
    if long.get(AWS[0], "").startswith(("AKIA", "ASIA")):  # any other is for a local service, such as MinIO
        owners |= {long[name]: "bedrock" for name in (*AWS, "AWS_SESSION_TOKEN") if name in long}
    return owners


def _in_headers(request: Request) -> Iterator[str]:
    for name, value in request.headers.items():
        if _CREDENTIAL.search(name):
            yield from (value, value.partition(" ")[2])
            if login := looks.basic_login(value):
                yield from login.split(":", 1)


def _in_fields(request: Request) -> Iterator[str]:
    fields = parse_qsl(urlsplit(request.url).query)
    if len(request.body) <= _MAX_FORM_BYTES:
        document = jsonio.parse(request.body)
        fields += (
            document.items() if isinstance(document, dict) else parse_qsl(request.body.decode("latin-1"))
        )
    return (value for name, value in fields if isinstance(value, str) and _CREDENTIAL.search(name))


def _environment() -> Iterable[tuple[str, str]]:
    from cuemark.secrets.find import environment  # a replay does not load it

    return environment.variables().items()


def _sources(call: Call) -> Iterable[str]:
    request = call.request
    if _SIGNED.match(request.headers.get("authorization", "")):
        return AWS
    in_headers = set(_in_headers(request)) - {""}
    sent = in_headers | set(_in_fields(request)) - {""}

    def is_source(name: str, value: str) -> bool:
        if value not in sent and (len(value) < _MIN_DISTINCT or value not in request.url):
            return False
        return bool(_CREDENTIAL.search(name)) or (len(value) >= _MIN_DISTINCT and value in in_headers)

    names = [name for name, value in _environment() if is_source(name, value.strip())]
    # The key came from a profile, a login or a literal, and CI may have none of them.
    sdk = request.headers.get("user-agent", "").partition("/")[0].lower().removeprefix("async")
    usual = _USUAL.get(call.provider) or _USUAL.get("xai" if "/xai_api." in request.url else sdk)
    if sdk == "claude-cli" and "oauth-" in request.headers.get("anthropic-beta", ""):
        usual = "CLAUDE_CODE_OAUTH_TOKEN"  # with a key, it has another model and other tools
    is_sent = sent or grpc.is_call(request)  # a secure gRPC channel adds it out of our sight
    return [usual] if is_sent and not names and usual else names


def _label(credential: str) -> str:
    names = [name for name, value in _environment() if value.strip() == credential]
    if credential and (name := next(filter(_CREDENTIAL.search, sorted(names)), None)):
        return name
    if credential.startswith(markers.COUNTED):  # a replayed response handed it out
        mark = credential.removeprefix(markers.COUNTED)
    else:  # a replayed JWT has lost its signature
        mark = markers.fingerprint(parts[0] if (parts := looks.jwt_parts(credential)) else credential)
    return mark if markers.is_strong(mark) else UNSURE


def login(request: Request) -> str:
    """For each credential in the headers: its variable, its fingerprint, or `UNSURE` if it is weak."""
    sent = cookies.logins(request.headers.get("cookie", ""))
    for name, value in request.headers.items():
        if is_secret_header(name) and name not in ("cookie", "proxy-authorization"):
            sent.append(looks.credential_in(value))
    return " ".join(sorted(set(map(_label, sent))))


def add(call: Call, names: Iterable[str]) -> None:
    call.context = replace(
        call.context, credentials=tuple(sorted({*(call.context.credentials or ()), *names}))
    )


def note(call: Call) -> None:
    """Name in a live call's context the variables that hold its credentials now."""
    add(call, _sources(call))
