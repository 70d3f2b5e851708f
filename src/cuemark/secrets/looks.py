"""What a value looks like: random, a word, or what people and filters write in place of a secret."""

from __future__ import annotations

import base64
import re
from contextlib import suppress

from cuemark.wire import patterns

_ENOUGH = 400  # characters to judge by
_RUN = patterns.lazy(r"[A-Za-z0-9]+")
_PIECE = patterns.lazy(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_SCHEME = patterns.lazy(r"bearer|basic|\S*(token|key|auth)", re.I)
_AWS_KEY_ID = patterns.lazy(r"(?i)AWS4-\S+ +Credential=([^/,]*)")
_JWT = patterns.lazy(r"eyJ[\w-]++\.(eyJ[\w-]++)\.([\w-]++)", re.ASCII)
_WORDS = patterns.lazy(r"[A-Za-z][a-z _-]*|\d+")

_MASK = patterns.lazy(
    r"(?i)redacted|filtered|scrubbed|censored|placeholder|^\W*(dummy|removed|hidden|masked)\W*$"
    r"|\*{3}|(?<![a-z0-9])x{3,}(?![a-z0-9])|^<[^<>]*>$|^\$?\{.*\}$"
)
_MADE_UP = patterns.lazy(
    r"(?i)(?<![a-z])(test(ing)?|dummy|fake|mock(ed)?|example|sample|invalid|wrong|bad|your|not|removed)(?![a-z])"
    r"|api[ _-]?key|(?<![a-z])(key|token|secret)$|123456|abcdef"
)
_EXAMPLE = patterns.lazy(r"(?i)example|sample|your[_-]|dummy|x{5}|0{8}|123456|abcdef|abc123")
_REFUSED = patterns.lazy(r"(?i)invalid|wrong|bad|incorrect|expired|revoked")
_LONG_RUN = patterns.lazy(r"[A-Za-z0-9]{20,}")


def without_scheme(value: str) -> str:
    """The token in a value such as `Bearer <token>`."""
    scheme, _, token = value.partition(" ")
    token = token.strip()
    return token if token and " " not in token and _SCHEME.fullmatch(scheme) else value


def credential_in(value: str) -> str:
    """The token in a header's value, or the key's id if that is an AWS signature."""
    return signed[1] if (signed := _AWS_KEY_ID.match(value)) else without_scheme(value)


def basic_login(header: str) -> str | None:
    """The `user:password` in a value such as `Basic <base64>`."""
    if header[:6].lower() == "basic ":
        with suppress(ValueError):
            return base64.b64decode(header[6:]).decode()
    return None


def jwt_parts(token: str) -> tuple[str, str] | None:
    """The encoded claims and the signature of a JSON Web Token."""
    match = _JWT.fullmatch(token)
    return (match[1], match[2]) if match else None


def _switches(run: str) -> int:
    """How often letters and digits go from one word or number to the next."""
    return len(_PIECE.findall(run)) - 1


def _is_random_run(run: str) -> bool:
    if len(run) < 12:
        return False
    if run.isdigit():
        return len(run) >= 24
    if not run.isalpha():
        return _switches(run) >= 3 or len(run) >= 20
    vowels = sum(map(run.lower().count, "aeiou"))
    return len(run) >= 20 and (vowels < len(run) / 4 or _switches(run) > len(run) / 3.5)


def is_random(value: str) -> bool:
    """Whether this is one token that no person would have chosen."""
    value = value[:_ENOUGH]
    if len(value) < 12 or len(value.split()) > 1:
        return False
    runs = _RUN.findall(value)
    return (
        any(map(_is_random_run, runs)) or sum(map(_switches, runs)) >= 6 or bool(patterns.UUID.search(value))
    )


def is_mixed(value: str) -> bool:
    """A wider test than `is_random`: one long token with digits and both cases."""
    is_token = len(value) >= 16 and not re.search(r"\s|://|%2F%2F", value)
    return is_random(value) or (
        is_token and all(re.search(kind, value) for kind in (r"\d", "[a-z]", "[A-Z]"))
    )


def is_short_code(value: str) -> bool:
    """Too short for `is_random`, yet no word, number or version."""
    return len(value) >= 8 and value.isalnum() and not value.isalpha() and _switches(value) >= 3


def is_strong(value: str) -> bool:
    """Whether this is beyond guessing. Base64 of a text, as in Basic auth, is as strong as that text."""
    value = value[:_ENOUGH]
    with suppress(ValueError):
        if (plain := base64.b64decode(value, validate=True).decode("ascii")) and plain.isprintable():
            return is_strong(plain)
    switches = sum(_switches(run) for run in _RUN.findall(value) if len(run) >= 8)
    return (len(value) >= 14 and switches >= 7) or bool(patterns.UUID.search(value))


def is_distinctive(value: str) -> bool:
    """Whether to search for a secret. Values such as "ollama" or "test-key" are also ordinary words."""
    return len(value) >= 16 or (len(value) >= 8 and not _WORDS.fullmatch(value))


def is_mask(value: str) -> bool:
    """Whether a filter wrote this, as in `**REDACTED**`, `<filtered>` or `X-API-KEY-XXX`."""
    return bool(_MASK.search(value[:1000]))


def is_placeholder(value: str) -> bool:
    """Whether this is a mask or a made-up credential. A long random run makes it neither."""
    if any(len(set(run)) >= 10 and not run.isalpha() for run in _LONG_RUN.findall(value)):
        return False
    return is_mask(value) or len(set(value)) < 6 or bool(_MADE_UP.search(value[:1000]))


def is_example(value: str) -> bool:
    """Whether a value in the shape of a key was written to illustrate one."""
    return bool(_EXAMPLE.search(value[:1000])) or len(set(value[-20:])) < 4


def stands_for_a_good_key(value: str) -> bool:
    """Whether an app would send this for want of a credential, and not to see it refused."""
    if value in ("", "None", "null", "undefined"):
        return True
    is_named = is_mask(value) or bool(_MADE_UP.search(value[:1000]))
    return is_named and " " not in value and is_placeholder(value) and not _REFUSED.search(value)
