"""What is written in place of a secret.

`REDACTED` leaves the key. `REDACTED~<fingerprint>` is a known credential outside its usual place: it leaves
the key too, and its fingerprint lets a run that does not know it for a credential find the call.
`REDACTED-<fingerprint>` only looks like a secret, so it stays in the key.

A fingerprint is `s` and 32 bits for a strong value. Any other gets `w` and 8 bits, which one guess
in 256 fits, so that the file cannot confirm a guess.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import NamedTuple

from cuemark.secrets import looks
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy

REDACTED = "REDACTED"
CREDENTIAL = "REDACTED~"
COUNTED = "REDACTED-"

_FINGERPRINT = r"(?:w[0-9a-f]{2}|s[0-9a-f]{8})"
ANY = lazy(rf"{REDACTED}(?:[-~]{_FINGERPRINT})?")
ANY_CREDENTIAL = lazy(CREDENTIAL + _FINGERPRINT)
_CREDENTIAL_BYTES = lazy(ANY_CREDENTIAL.pattern.encode())


class Markers(NamedTuple):
    sent: str  # in a request
    received: str  # in a response or a message


def fingerprint(value: str) -> str:
    digest = hashlib.sha256(b"cuemark:" + value.encode(errors="replace")).hexdigest()
    return f"s{digest[:8]}" if looks.is_strong(value) else f"w{digest[:2]}"


def is_strong(mark: str) -> bool:
    """Whether a value that has this fingerprint is surely the same one."""
    return mark.startswith("s")


def fingerprints(request: Request) -> dict[str, bool]:
    """The fingerprints in `request`, and whether each is a credential's."""
    text = "\n".join([request.url, *request.headers.values(), request.body.decode("latin-1")])
    return {one[len(COUNTED) :]: one.startswith(CREDENTIAL) for one in ANY.findall(text) if one != REDACTED}


def counted(value: str) -> str:
    return COUNTED + fingerprint(value)


def credential(value: str) -> str:
    return CREDENTIAL + fingerprint(value)


def as_keyed(request: Request) -> Request:
    """`request` without the fingerprints of credentials, and without the headers that hold only one."""
    in_body = b"~" in request.body and CREDENTIAL.encode() in request.body  # one byte is found faster
    if not in_body and CREDENTIAL not in "".join(request.headers.values()):
        return request
    headers = {
        name: ANY_CREDENTIAL.sub(REDACTED, value)
        for name, value in request.headers.items()
        if not ANY_CREDENTIAL.fullmatch(looks.without_scheme(value))
    }
    return replace(request, headers=headers, body=without_fingerprints(request.body))


def without_fingerprints(data: bytes) -> bytes:
    """`data` without the fingerprints of credentials. The others are part of the key."""
    return _CREDENTIAL_BYTES.sub(REDACTED.encode(), data)
