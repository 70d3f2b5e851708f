"""What counts as a secret: by its name, by its place in a body, or by its shape."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

REDACTED = "REDACTED"
PLACEHOLDER = "cuemark-placeholder"

_HEADER = re.compile(
    r"auth\b|authori[sz]|authentication|cookie|secret|passw|credential|signature|jwt|key$|\bkey-|token$"
)
_NOT_SECRET_HEADER = re.compile(
    r"idempotency|cache-key|websocket|(page|next|continuation|partition)-?(token|key)"
)
# Letters mixed with digits, or a UUID.
_RANDOM = re.compile(
    r"\b(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}|[\da-f]{8}(-[\da-f]{4}){3}-|_[A-Za-z\d]{20}"
)
_VARIABLE = re.compile(r"(^|_)(API_?KEY|KEY|KEY_ID|TOKEN|SECRET|PASSWORD|PAT)$|_BEARER_TOKEN_")
_SURE_VARIABLE = re.compile(r"API|ACCESS|SECRET|PASSWORD")
_FIELD = re.compile(
    r"\w*(apikey|apikeystring|password|secretkey|secretaccesskey|privatekey|clientsecret)"
    r"|\w*(access|refresh|id|session|security|auth|authorization|bearer|api)token|authorization|secret"
)
# Every name that `fields` looks for ends in one of these.
_FIELD_ENDS = (
    b'url"',
    b'uri"',
    b'endpoint"',
    b'ication"',
    b'key"',
    b'string"',
    b'password"',
    b'token"',
    b'secret"',
    b'secrets"',
    b'ization"',
    b'headers"',
)
_PARAMETER = re.compile(r"key|token|sig|\w*signature|\w*credential|uploadid|subscriptionkey|\w*accesskeyid")

# What a model reads or writes, and the schemas that describe it. Names mean nothing in there.
_MODEL_CONTENT = frozenset(
    {
        *("messages", "contents", "input", "system", "systemInstruction", "instructions", "chat_history"),
        *("prompt", "promptVariables"),
        *("choices", "content", "output", "candidates", "message", "delta", "item", "content_block"),
        *("parameters", "parametersJsonSchema", "input_schema", "inputSchema", "input_examples", "schema"),
        *("responseSchema", "responseJsonSchema", "format", "documents", "tool_results", "tool_calls"),
    }
)

# Each starts with a literal, which keeps the search fast; the look-behinds are the start of a word,
# also after an escaped line end, and keep a shape from matching inside base64.
SHAPES = tuple(
    re.compile(rf"{prefix}(?:(?<![\w-]{prefix})|(?<=\\[nrt]{prefix})){rest}", re.ASCII)
    for prefix, rest in (
        ("sk-", r"(?:(?:ant|proj|svcacct|admin|or)-[\w-]{32,}|[A-Za-z0-9]{32,})"),
        ("gsk_", r"[A-Za-z0-9]{48,}"),
        ("xai-", r"[A-Za-z0-9]{60,}"),
        ("hf_", r"[A-Za-z]{34}\b"),
        ("AIza", r"Sy[\w-]{33}(?![\w+/=-])"),
        (r"ya29\.", r"[\w.-]{40,}"),
        ("AKIA", r"(?!\w*EXAMPLE)[A-Z2-7]{16}(?![\w+/=])"),
        ("ASIA", r"(?!\w*EXAMPLE)[A-Z2-7]{16}(?![\w+/=])"),
        ("gh[pousr]_", r"[A-Za-z0-9]{36,}"),
        ("github_pat_", r"\w{60,}"),
        ("xox[abp]-", r"\d[\w-]{30,}"),
    )
)

_PAIR = re.compile(r"((?:^|[?&])([^=&?#]+)=)([^&#]+)")
_USER = re.compile(r"(?<=://)([^/?#]*)@")
_ACCOUNT = re.compile(
    r"(?<=/projects/)[^/]+(?=/locations/)|(?:(?<=:)|(?<=%3A))\d{12}(?=(?::|%3A)[a-z-]+(?:/|%2F))"
)


@lru_cache(maxsize=4096)
def squash(name: str) -> str:
    """`apiKey`, `api_key` and `API-Key` are one name."""
    return name.lower().replace("_", "").replace("-", "")


@lru_cache(maxsize=4096)
def is_secret_header(name: str) -> bool:
    return bool(_HEADER.search(name)) and not _NOT_SECRET_HEADER.search(name)


@lru_cache(maxsize=4096)
def is_secret_variable(name: str, value: str) -> bool:
    """Under a name that could be anything, such as `S3_KEY`, the value must look the part too."""
    if not _VARIABLE.search(name) or len(value) < 12 or value.startswith("/"):
        return False
    is_token = name.endswith("TOKEN") and re.search(r"\d", value)
    return bool(_SURE_VARIABLE.search(name) or is_token or _RANDOM.search(value))


def could_be_secret(value: str) -> bool:
    """False for placeholders such as "ollama" or "test-key", which also occur as ordinary words."""
    if len(value) < 8 or value == PLACEHOLDER or REDACTED in value:
        return False
    return len(value) >= 16 or not re.fullmatch(r"[A-Za-z][a-z _-]*|\d+", value)


def may_have_fields(data: bytes) -> bool:
    """A quick look, which spares most bodies and frames the parsing."""
    return any(map(data.lower().__contains__, _FIELD_ENDS))


def fields(
    document: Any, more: Collection[str], *, llm: bool, links: Callable[[str, str], None]
) -> Iterator[tuple[str, str]]:
    """The name and value of each credential in a JSON body. `more` holds squashed names.

    `links` is told of each field that is a URL, which may have credentials in it.
    """
    stack = [(document, "", False)]
    while stack:
        value, parent, is_content = stack.pop()
        if isinstance(value, list):
            stack += [(item, parent, is_content) for item in value if isinstance(item, dict | list)]
        elif isinstance(value, dict):
            for name, item in value.items():
                if not isinstance(item, str):
                    # The `parameters` of an Azure data source are its settings, not a tool's schema.
                    inside = is_content or (llm and name in _MODEL_CONTENT and parent != "data_sources")
                    if more or not inside:
                        stack.append((item, name, inside))
                elif item and (
                    squash(name) in more or (not is_content and _is_field(name, item, parent, llm))
                ):
                    yield name, item
                elif not is_content and squash(name).endswith(("url", "uri", "endpoint")):
                    links(name, item)


def _is_field(name: str, value: str, parent: str, llm: bool) -> bool:
    if parent == "headers":  # an MCP server's headers are all credentials, whatever their names
        return llm or is_secret_header(name.lower())
    if parent == "authentication":
        return name != "type"
    if name == "token":
        return bool(_RANDOM.search(value))
    if name == "value":
        return parent in ("domain_secrets", "client_secret")
    return bool(_FIELD.fullmatch(squash(name)))


def scrub_query(text: str, more: Collection[str], *, llm: bool) -> tuple[str, list[str]]:
    """A URL or form body without its credentials, and those credentials.

    `key=` is an API key at a provider, but elsewhere it may name a record. Outside LLM calls it
    counts only when its value looks random.
    """
    found = []

    def pair(match: re.Match[str]) -> str:
        name, value = squash(match[2]), unquote_plus(match[3])
        if name in ("key", "token") and not llm and name not in more and not _RANDOM.search(value):
            return match[0]
        if name not in more and not _FIELD.fullmatch(name) and not _PARAMETER.fullmatch(name):
            return match[0]
        found.append(value)
        return match[1] + REDACTED

    return _PAIR.sub(pair, text), found


def scrub_url(url: str, more: Collection[str] = (), *, llm: bool = True) -> tuple[str, list[str]]:
    """`url` without credentials, Vertex projects and AWS accounts, and the credentials."""
    passwords = [unquote_plus(user.rpartition(":")[2]) for user in _USER.findall(url)[:1]]
    base, mark, query = (_USER.sub("", url, 1) if passwords else url).partition("?")
    query, found = scrub_query(query, more, llm=llm)
    return _ACCOUNT.sub(REDACTED, base) + mark + query, passwords + found
