"""Credentials such as "invalid-key", which a test sends to see them refused. They are part of the key.

Any other credential stays out of the key, so that a cassette replays with a real one, a dummy or none.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from urllib.parse import parse_qsl

from cuemark.secrets.looks import basic_login
from cuemark.secrets.names import squash
from cuemark.wire.messages import Request, Response
from cuemark.wire.patterns import lazy

# This header replaces the credential, in the key and in the file. It holds only the words below.
HEADER = "cuemark-bad-login"

_WORDS = (
    *("invalid", "wrong", "incorrect", "bogus", "expired", "revoked", "disabled", "deactivated", "suspended"),
    *("malformed", "corrupt", "garbage", "broken", "tampered", "unauthorized", "unauthorised", "forbidden"),
    *("denied", "rejected", "nonexistent"),
)
# A random key can spell a short word, so "bad" must be a word of its own, and not three hex digits.
_SAYS_BAD = lazy(
    "|".join(form for word in _WORDS for form in (word, word.title(), word.upper()))
    + r"|(?<![A-Za-z\d])(?:bad|Bad|BAD)(?=[\W_]|\d{0,4}$|(?i:api|key|token|secret|pass|cred))"
    + r"|(?i:not[\W_]?(?:a[\W_]?)?valid)"
)
_SCHEME = lazy(r"(bearer|basic|token|key|api-?key)(\s+|$)", re.I)
_SLOT = lazy(r"(.*-)?(auth|authorization|api-?key|subscription-key|(auth|access|api|private)-token)")
_PARAMETERS = frozenset({"key", "apikey", "accesstoken", "subscriptionkey"})


@lru_cache(maxsize=256)
def _slots(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if _SLOT.fullmatch(name) and not name.startswith("proxy-"))


def _token(value: str) -> str:
    """What the app gave, without what its library wrapped around it."""
    value = value.strip()
    if (login := basic_login(value)) is not None:
        return login.strip(":")
    scheme = _SCHEME.match(value)
    return value[scheme.end() :] if scheme else value.partition("SignedHeaders=")[0]


@lru_cache(maxsize=32)
def _label(credentials: tuple[str, ...]) -> str:
    tokens = " ".join(map(_token, credentials))
    if not tokens.strip():  # an SDK with two slots may leave one empty
        return "empty"
    return " ".join(sorted({re.sub(r"[\W_]", "", word.lower()) for word in _SAYS_BAD.findall(tokens)}))


def is_refusal(response: Response) -> bool:
    """Whether this is the answer to a bad credential. Google's has the status 400."""
    return response.status in (401, 403) or (response.status == 400 and b"API_KEY_INVALID" in response.body)


def tokens(request: Request) -> list[str]:
    """The credentials in the headers of `request`."""
    return [_token(request.headers[name]) for name in _slots(tuple(request.headers))]


def labelled(request: Request) -> Request:
    """`request`, with `HEADER` if its credential is bad."""
    headers = request.headers
    given = tuple(map(headers.__getitem__, _slots(tuple(headers))))
    if "?" in request.url:
        pairs = parse_qsl(request.url.partition("?")[2])  # an empty one is how a URL has no key
        given += tuple(value for name, value in pairs if squash(name) in _PARAMETERS)
    if given and (label := _label(given)):
        return replace(request, headers={**headers, HEADER: label})
    return request
