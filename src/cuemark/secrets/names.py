"""What the words of a name say about its value."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from cuemark.wire.patterns import lazy

# From the surest down. A "token" is a secret if it looks random. A "key" may also name a record, and
# an "id" mostly does. A "signature" is made anew for each request.
NameKind = Literal["password", "credential", "signature", "token", "key", "id"]

_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FLAGS = frozenset({"has", "is", "use", "show", "include", "require", "requires", "allow", "forgot", "with"})
# After the telling word, these say that the value is about a secret, as in `token_type`.
_ABOUT = lazy(
    r"(id|name|type|kind|url|uri|endpoint|host|file|path|dir|sock|arn|count|limit|length|size|usage|hint"
    r"|label|prefix|policy|method|mode|reason|status|error|message|version|format|field|address|symbol|scope"
    r"|provider|algorithm|alg|region|expiry|expire|expiration|ttl|at|date|time|required|enabled"
    r"|fingerprint|detail)s?"
)
_PUBLIC = (
    r"(idempotenc[ey]|cache|partition|sort|foreign|row|range|routing|object|public|publishable"
    r"|websocket|limit|page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume|request|start"
    r"|evaluated|[bem]os|pad|stop|unk|max|mon|hot|tur)"
)
_ENDINGS: tuple[tuple[NameKind | None, str], ...] = (
    (None, rf"(?<![a-z]){_PUBLIC} ?(key|token)"),
    (
        "signature",
        r"signature|\b(sig|hmac)|\bx (amz|goog) (credential|security token)|aws ?access ?key ?id",
    ),
    ("password", r"pass ?(word|wd|phrase|code)|\b(pwd|pw)|(?<!first )(?<!second )\b(pg|db)?pass"),
    (
        "credential",
        r"(api|access|secret|private|subscription|auth|signing|encryption|master|account|license) ?key"
        r"|access ?key ?id|secret|jwt|authori[sz]ation|\bbearer"
        r"|(access|refresh|\bid|session|security|auth|authori[sz]ation|bearer|api|private|[cx]srf) ?token",
    ),
    ("token", r"token|credential|\b(creds?|pat|cookie|assertion|otp)|auth|authentication|upload ?id"),
    ("key", r"key"),
    (
        "id",
        r"^(auth |authorization |access |device )?code|\bapp ?id|sess(ion)? ?id|^(sid|session|ticket)",
    ),
)
_ACCOUNT = lazy(r"db|pg|sql|redis|mongo|user|admin|root|login|auth|smtp|mail|ftp|proxy|key")
_ID = lazy(r"(^| )(id|uuid|guid|pk|sku|slug|ref|address|hash|key)s?$")
_CREDENTIAL_HEADER = lazy(r"(^|-)(auth|authentication|cookie2?|credentials?)$|signature-input")
_OPEN_HEADER = lazy(
    r"content|accept|agent|model|target|deployment|version|beta|range|match|referer|origin|host|trace|baggage"
    r"|idempotency|checksum|digest|nonce|request|websocket|(?<!session-)\bid$"
)


@lru_cache(maxsize=4096)
def squash(name: str) -> str:
    """`apiKey`, `api_key` and `API-Key` are one name."""
    return name.lower().replace("_", "").replace("-", "")


def is_among(name: str, fields: Collection[str]) -> bool:
    """A form spells a member of an object or an item of a list as `user[age]` or `ids[]`."""
    return bool(fields) and any(squash(part) in fields for part in (name, *re.split(r"[\[\]]+", name)))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-80:])]


@lru_cache(maxsize=4096)
def kind_of(name: str) -> NameKind | None:
    """The last words decide. Earlier ones, as in `API_KEY_STAGING`, count if the value looks random."""
    words = _words(name)
    if not words or words[0] in _FLAGS:
        return None
    if words[-1] in ("string", "value", "confirmation", "confirm"):
        words = words[:-1]
    for end in range(len(words), 0, -1):
        phrase = " ".join(words[:end])
        for kind, ending in _ENDINGS:
            if re.search(rf"(?:{ending})$", phrase):
                if end == len(words):
                    return kind
                return "token" if kind in ("password", "credential") else "key" if kind == "token" else None
            if re.search(rf"(?:{ending})s$", phrase):
                return "token" if kind in ("password", "credential", "token") else None
        if _ABOUT.fullmatch(words[end - 1]):
            break
    return None


def may_be_a_verdict(name: str) -> bool:
    """`pass` and `qa_pass` may say how a check went. `db_pass` does not."""
    words = _words(name)
    return words[-1:] == ["pass"] and not _ACCOUNT.search(" ".join(words))


@lru_cache(maxsize=4096)
def is_id(name: str) -> bool:
    """Whether a field of this name identifies a record."""
    return bool(_ID.search(" ".join(_words(name))))


@lru_cache(maxsize=4096)
def is_secret_header(name: str) -> bool:
    """Whether a request header is there to carry a credential. It is neither stored nor in the key."""
    return kind_of(name) in ("password", "credential", "signature") or bool(_CREDENTIAL_HEADER.search(name))


@lru_cache(maxsize=4096)
def is_open_header(name: str) -> bool:
    """Whether a request header's value is no secret, however random it looks."""
    return bool(_OPEN_HEADER.search(name))
