"""What counts as a secret: by its name and its look, by its place in a URL, or by the user's rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, unquote_plus

from cuemark.secrets import looks, markers, names
from cuemark.secrets.markers import REDACTED
from cuemark.secrets.names import NameKind
from cuemark.wire.patterns import UUID, lazy

PLACEHOLDER = "cuemark-placeholder"

# "named": by `redact`, or a signature. "slot": where a provider takes a credential. These two leave the
# key. The others only look like secrets, and the last may well be the id of a record.
SecretRole = Literal["named", "slot", "likely", "doubtful"]

WEBHOOK = lazy(
    r"(?:hooks\.slack\.com/services/\w++/\w++/|discord(?:app)?\.com/api/webhooks/\d++/|api\.telegram\.org/bot)"
    r"([\w:-]{20,})"
)

_PAIR = lazy(r"((?:^|[?&#])([^=&?#]++)=)([^&#]+)")
_PATH_PARAMETER = lazy(r";([\w.-]++=[^;/]++)")
_USER = lazy(r"^([\w+.-]+://)([^/?#]*)@")
_CLOUD_HOST = lazy(
    r"\w+://([\w.-]*aiplatform[\w.-]*\.googleapis\.com|bedrock[\w.-]*\.(amazonaws\.com|api\.aws))[:/]"
)
_CLOUD_PATH = lazy(
    r"/locations/[^/]+/(publishers|endpoints|cachedContents)\b"
    r"|arn(:|%3A)aws[\w-]*(:|%3A)(bedrock|sagemaker)"
)
_ACCOUNT = lazy(r"(?<=/projects/)[^/]+(?=/locations/)|(?:(?<=:)|(?<=%3A))\d{12}(?=(?::|%3A)[a-z-]+(?:/|%2F))")
_SWITCH = lazy(r"(?i)true|false|null|none|yes|no|on|off|[01]")
_SIGNATURE = lazy(r"[\w+/=:.~ -]{8,}")
_OF_A_CLOUD = lazy(r"(?i)amz|aws|goog")
_FILE_NAME = lazy(r".*\.[a-z][a-z0-9]{1,6}|[a-z0-9_=-]{3,}/[^A-Z+]*|(?:[a-z_-]{4,}[/:])+[^+=]*")
_VERDICT = lazy(r"(?i)required|invalid|missing|incorrect|wrong|weak|blank|empty|string|password|\D+[_.]\D+")
_RECORD_ID = lazy(rf"{UUID.pattern}|0x[0-9a-fA-F]{{40}}|[0-9a-f]{{24}}|.{{,19}}")


@dataclass(frozen=True, slots=True)
class Secret:
    name: str
    value: str  # as it was sent, so it may have a scheme or be a placeholder
    role: SecretRole


@dataclass(frozen=True)
class Rules:
    """What the `redact` option adds to the built-in rules."""

    headers: frozenset[str] = frozenset()  # in lower case
    fields: frozenset[str] = frozenset()  # after `names.squash`
    values: tuple[str | re.Pattern[str], ...] = ()
    functions: tuple[Callable[[str], str], ...] = ()


Hide = Callable[[Secret], str]
Inside = Callable[[str, str], str]  # from a parameter's name and value to its scrubbed value


def apart(found: Iterable[tuple[int, int, Secret]]) -> list[tuple[int, int, Secret]]:
    """Secrets with their places, in order. Of those that overlap, the first and longest stays."""
    kept: list[tuple[int, int, Secret]] = []
    for one in sorted(found, key=lambda one: (one[0], -one[1])):
        if not kept or one[0] >= kept[-1][1]:
            kept.append(one)
    return kept


def _role(kind: NameKind) -> SecretRole:
    return "doubtful" if kind in ("key", "id") else "likely"


def role_when_sent(kind: NameKind | None, value: str) -> SecretRole | None:
    """Hiding a part of a request changes nothing for the app, so a sure name is enough."""
    if kind is None or _SWITCH.fullmatch(value) or value.startswith(("http://", "https://")):
        return None
    is_sure = kind in ("password", "credential")
    return _role(kind) if is_sure or looks.is_random(looks.without_scheme(value)) else None


def role_when_received(kind: NameKind | None, value: str) -> SecretRole | None:
    """The app reads what it receives, so labels, error messages and the ids of records must stay."""
    if kind in (None, "id", "signature") or not role_when_sent(kind, value):
        return None
    token = looks.without_scheme(value)
    if kind == "key":
        return None if _RECORD_ID.fullmatch(token) or _FILE_NAME.fullmatch(token) else "doubtful"
    if kind == "token":
        return None if token.startswith("0x") and len(token) == 42 else "likely"
    if looks.is_random(token) or token.startswith("-----BEGIN"):
        return "likely"
    if " " in token or not token.isascii() or looks.is_mask(token) or _VERDICT.fullmatch(token):
        return None
    is_word = token.isalpha() and not looks.is_distinctive(token)
    return None if is_word and (kind == "credential" or token.istitle()) else "likely"


def is_signature(name: str, value: str) -> bool:
    """Whether this signs a URL. A `signature` may also be a function's, or a person's."""
    if names.kind_of(name) != "signature" or not _SIGNATURE.fullmatch(value) or value.startswith("0x"):
        return False
    return bool(_OF_A_CLOUD.search(name)) or looks.is_mixed(value.replace(" ", "+"))


def role_in_query(name: str, value: str, more: Collection[str], *, llm: bool) -> SecretRole | None:
    """`key=` is an API key at a provider, but elsewhere it may name a record."""
    kind = names.kind_of(name)
    if names.is_among(name, more) or is_signature(name, value):
        return "named"
    if llm and (kind == "credential" or names.squash(name) in ("key", "token", "uploadid")):
        return "slot"
    return role_when_sent(kind, value)


def marker_for(secret: Secret) -> str:
    """What hides a secret when nothing else is known about it."""
    return REDACTED if secret.role in ("named", "slot") else markers.counted(secret.value)


def _as_it_is(name: str, value: str) -> str:
    return value


def _quoted_like(written: str, value: str) -> str:
    encoded = quote(value, safe=re.sub(r"[\w%+]", "", written), errors="surrogateescape")
    return encoded if "%20" in written else encoded.replace("%20", "+")


def scrub_query(
    text: str, more: Collection[str], hide: Hide, *, llm: bool = False, inside: Inside = _as_it_is
) -> str:
    """A query or a form, with what `hide` gives in place of each secret. `inside` scrubs the other values."""

    def pair(match: re.Match[str]) -> str:
        name, value = unquote_plus(match[2]), unquote_plus(match[3], errors="surrogateescape")
        role = role_in_query(name, value, more, llm=llm)
        if role is None:
            new = inside(name, value)
            return match[0] if new == value else match[1] + _quoted_like(match[3], new)
        if role != "named" and REDACTED in value:
            return match[0]
        new = hide(Secret(name, value, role))
        return match[0] if new == value else match[1] + new.replace(" ", "+")

    return _PAIR.sub(pair, text)


def scrub_url(
    url: str,
    more: Collection[str] = (),
    *,
    llm: bool = True,
    hide: Hide = marker_for,
    inside: Inside = _as_it_is,
) -> tuple[str, list[str]]:
    """`url` without secrets, Vertex projects and AWS accounts, and the secrets."""
    found = []

    def note(secret: Secret) -> str:
        found.append(secret.value)
        return hide(secret)

    if user := _USER.match(url):  # clients send it as an Authorization header
        note(Secret("", unquote_plus(user[2].rpartition(":")[2]), "slot"))
        url = user[1] + url[user.end() :]
    base, mark, query = url.partition("?" if "?" in url else "#")
    if _CLOUD_HOST.match(base) or (llm and _CLOUD_PATH.search(base)):
        base = _ACCOUNT.sub(REDACTED, base)
    if (hook := WEBHOOK.search(base)) and REDACTED not in hook[1]:
        base = base.replace(hook[1], note(Secret("", hook[1], "likely")))
    if ";" in base:
        base = _PATH_PARAMETER.sub(lambda match: ";" + scrub_query(match[1], more, note), base)
    return base + mark + scrub_query(query, more, note, llm=llm, inside=inside), found
