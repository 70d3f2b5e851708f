"""Where `CassetteServer` may forward to. `/NAME/rest` stands for an upstream's base URL and then `/rest`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from cuemark.errors import OptionError
from cuemark.llm.endpoints import ProviderNames, is_loopback

# The variable from which each SDK takes its base URL, and the URL that it uses without one.
_SDKS = {
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
    "groq": ("GROQ_BASE_URL", "https://api.groq.com"),
    "cohere": ("CO_API_URL", "https://api.cohere.com"),
    "ollama": ("OLLAMA_HOST", "http://127.0.0.1:11434"),
    "azure": ("AZURE_OPENAI_ENDPOINT", ""),
    "vertex": ("GOOGLE_VERTEX_BASE_URL", ""),
    "bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ""),
    # LangChain and LiteLLM prefer these, so one that is set would take a child past the proxy.
    "openai-api-base": ("OPENAI_API_BASE", ""),
    "anthropic-api-base": ("ANTHROPIC_API_BASE", ""),
    "anthropic-api-url": ("ANTHROPIC_API_URL", ""),
    "groq-api-base": ("GROQ_API_BASE", ""),
}
_NAME = re.compile(r"[\w.-]*\w", re.ASCII)
_TARGET = re.compile(r"/([^/?]+)(.*)")
_BASE = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w.~%:@/+=,-]*)?", re.ASCII | re.I)


def _ollama_url(host: str) -> str:
    """Ollama's variable may leave out the scheme, and then the port."""
    if "://" in host:
        return host
    address, slash, path = host.partition("/")
    port = "" if re.search(r":\d+$", address) else ":11434"
    return f"http://{'127.0.0.1' if address[:1] == ':' else ''}{address}{port}{slash}{path}"


class Upstreams:
    """To begin with, wherever each SDK would go in `environ`, and the `providers` option."""

    def __init__(self, port: int, environ: Mapping[str, str], providers: ProviderNames) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.bases: dict[str, str] = {}  # replaced, never changed: the server's thread reads it
        self.chosen: dict[str, str] = {}  # those of them that are not a default
        self._port = port
        for name, (variable, default) in _SDKS.items():
            given = environ.get(variable, "")
            # A shell may still hold the variables that an earlier run on this port printed.
            if given and not given.startswith(f"{self.url}/"):
                self.add(name, _ollama_url(given) if name == "ollama" else given, variable)
            elif default:
                self.bases[name] = default
        for base, name in providers:
            if name not in self.bases and _NAME.fullmatch(name) and _BASE.fullmatch(base):
                self.add(name, base)

    def add(self, name: str, base: str, source: str = "") -> None:
        if not _NAME.fullmatch(name):
            raise OptionError(f"{name!r} cannot name an upstream. Use letters, digits, '.', '-' and '_'.")
        source = source or f"The upstream {name!r}"
        match = _BASE.fullmatch(base)
        if not match or int((match[2] or ":0")[1:]) > 65535:  # not quoted, as it may hold a password
            raise OptionError(
                f"{source} must be a base URL such as https://llm.example.com/v1, with no password or query."
            )
        parts = urlsplit(base)
        if is_loopback(parts.hostname or "") and parts.port == self._port:
            raise OptionError(f"{source} is this proxy itself.")
        self.chosen[name] = base.rstrip("/")
        self.bases = {**self.bases, **self.chosen}

    @property
    def variables(self) -> dict[str, str]:
        return {_SDKS[name][0]: f"{self.url}/{name}" for name in self.bases if name in _SDKS}

    def outward(self, target: str) -> str | None:
        """The upstream URL for a request's target, if it lies under a base URL."""
        match = _TARGET.fullmatch(target)
        if not match or match[1] not in self.bases:
            return None
        climbs = ".." in re.split(r"[/\\]", unquote(match[2].partition("?")[0]))
        return None if climbs else self.bases[match[1]] + match[2]

    def inward(self, url: str) -> str | None:
        """The proxy's own path for an upstream URL, if it has one."""
        for name, base in self.bases.items():
            if url.startswith(base) and url[len(base) :][:1] in ("", "/", "?"):
                return f"/{name}{url[len(base) :]}"
        return None
