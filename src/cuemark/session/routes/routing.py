"""Which calls a cassette concerns itself with."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Literal

from cuemark.llm.endpoints import OTHER, Endpoint, resolve
from cuemark.llm.llm_calls import is_llm_call, may_be_llm_call
from cuemark.matching.config.options import Options
from cuemark.wire import jsonio
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy

# "capture": record or replay. "pass": always live. The others are live when recording and never
# stored; on replay a trace upload is accepted, a download fails as if offline, and a token is made up.
# "withheld": refused when recording too.
CallRole = Literal["capture", "pass", "tracing", "download", "token", "withheld"]

_DOWNLOADS = lazy(r"openaipublic\.blob\.core\.windows\.net|(cdn-lfs[\w.-]*\.)?huggingface\.co|(.+\.)?hf\.co")
_DOWNLOAD_PATH = lazy(r"/BerriAI/litellm/|/pydantic/genai-prices/|/google/gemma_pytorch/")


def _listed(host: str, port: int | None, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(host, glob) or fnmatchcase(f"{host}:{port}", glob) for glob in globs)


def is_included(host: str, port: int | None, options: Options) -> bool:
    """Clients differ in whether they keep capitals, a last dot, brackets and the usual port."""
    globs = tuple(re.sub(r"^\[(.*:.*)\]|\.(?=:|$)", r"\1", glob.lower()) for glob in options.include_hosts)
    return any(_listed(host.removesuffix("."), one, globs) for one in ([port] if port else [80, 443]))


def chosen(host: str, port: int | None, options: Options) -> CallRole | None:
    """What the user's own host lists say, if anything."""
    if options.include_hosts and is_included(host, port, options):
        return "capture"
    if options.exclude_hosts and _listed(host, port, options.exclude_hosts):
        return "pass"
    return None


def passes_any_body(request: Request, options: Options) -> bool:
    """Whether a call will pass whatever its body holds, so that a streamed body can be left unread."""
    endpoint = resolve(request.url, options.providers)
    choice = chosen(endpoint.host, endpoint.port, options)
    return choice == "pass" or (not choice and endpoint.loopback and not may_be_llm_call(request, endpoint))


def is_for_a_model(request: Request, endpoint: Endpoint, options: Options) -> bool:
    """`include_hosts` has a host treated as a provider's."""
    is_named = chosen(endpoint.host, endpoint.port, options) == "capture"
    return is_named or is_llm_call(request, endpoint, None) or is_llm_call(request, endpoint, request.json)


def role(request: Request, endpoint: Endpoint, options: Options) -> CallRole:
    choice = chosen(endpoint.host, endpoint.port, options)
    if choice == "pass":
        return choice
    # Most calls end here. Their bodies are long, and need not be read for this.
    is_to_a_model = endpoint.api is not OTHER and (
        not endpoint.loopback or is_llm_call(request, endpoint, None)
    )
    may_be_an_agents = "x-app" in request.headers or "originator" in request.headers  # Claude Code, Codex
    if is_to_a_model and not may_be_an_agents:
        return "capture"
    from cuemark.session.routes import side_calls

    if (endpoint.api is OTHER or may_be_an_agents) and (side := side_calls.agents_role(request, endpoint)):
        return side
    if is_to_a_model:
        return "capture"
    document = jsonio.parse(request.body)
    if endpoint.loopback and not choice and not is_llm_call(request, endpoint, document):
        return "pass"
    if endpoint.api is not OTHER:
        return "capture"
    if side_calls.is_token_exchange(request, endpoint, document):
        return "token"
    if choice:
        return choice
    if side_calls.is_trace_upload(request, endpoint, document):
        return "tracing"
    is_download = _DOWNLOADS.fullmatch(endpoint.host) or _DOWNLOAD_PATH.match(endpoint.path)
    return "download" if is_download and request.method in ("GET", "HEAD") else "capture"
