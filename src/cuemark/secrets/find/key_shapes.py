"""The secrets that give themselves away in any text, model content included."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import unquote

from cuemark.secrets import looks, names, roles
from cuemark.secrets.markers import REDACTED
from cuemark.secrets.roles import Secret

# Well-known keys. Each starts with a literal, which keeps the search fast; the look-behinds are the
# start of a word, also after an escaped line end, and keep a shape from matching inside base64.
_KEYS = tuple(
    re.compile(rf"{prefix}(?:(?<![\w-]{prefix})|(?<=\\[nrt]{prefix})){rest}", re.ASCII)
    for prefix, rest in (
        ("sk-", r"(?:(?:ant|proj|svcacct|admin|or)-[\w-]{32,}|[A-Za-z0-9]{32,})"),
        ("sk_live_", r"[A-Za-z0-9]{24,}"),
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
JWT = re.compile(r"eyJ(?:(?<![\w-]eyJ)|(?<=\\[nrt]eyJ))[\w-]++\.eyJ[\w-]++\.[\w-]{16,}+", re.ASCII)
_URL_WITH_QUERY = re.compile(r"https?://[^\s\"'<>\\?]{1,2000}+\?(?:[^\s\"'<>\\]|\\u0026)++")
_PARAMETER = re.compile(r"(?:[?&]|\\u0026|&amp;)([\w-]++)=([\w%+/=~.:-]{15,}[\w=])")
_URL_PASSWORD = re.compile(r"://[\w.%+-]*+:([^\s\"'<>\\/@{}$]++)@")
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY-----(?:\s|\\++[rn])++([A-Za-z0-9+/][A-Za-z0-9+/=\s\\]{60,}?)"
    r"(?:\s|\\++[rn]){1,4}-----END"
)


def _in_urls(text: str, *, keeps_examples: bool) -> Iterator[tuple[int, int, Secret]]:
    for url in _URL_WITH_QUERY.finditer(text):
        for match in _PARAMETER.finditer(text, *url.span()):
            kind, value = names.kind_of(match[1]), unquote(match[2])
            if roles.is_signature(match[1], value):
                yield *match.span(2), Secret(match[1], value, "named")
            elif kind in ("password", "credential") and looks.is_random(value):
                yield *match.span(2), Secret(match[1], value, "likely")
    for match in roles.WEBHOOK.finditer(text):
        yield *match.span(1), Secret("", match[1], "likely")
    for match in _URL_PASSWORD.finditer(text):
        value = unquote(match[1])
        if looks.is_random(value) or (
            not keeps_examples and not looks.is_mask(value) and value != "password"
        ):
            yield *match.span(1), Secret("", value, "likely")


def find(text: str, *, keeps_examples: bool) -> Iterator[tuple[int, int, Secret]]:
    """The secrets in `text`. `keeps_examples` is for a response, in which the app may need a made-up key."""
    found = [(*m.span(), Secret("", m[0], "likely")) for shape in _KEYS for m in shape.finditer(text)]
    if not keeps_examples:  # in a response, the app may verify its signature
        found += [(*m.span(), Secret("", m[0], "likely")) for m in JWT.finditer(text)]
    if "://" in text:
        found += _in_urls(text, keeps_examples=keeps_examples)
    for match in _PRIVATE_KEY.finditer(text):
        found.append((*match.span(1), Secret("", re.sub(r"\\++n", "\n", match[1]), "likely")))
    for start, end, secret in found:
        is_example = keeps_examples and secret.role != "named" and looks.is_example(secret.value)
        if REDACTED not in secret.value and not is_example:
            yield start, end, secret
