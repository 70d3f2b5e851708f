"""A test's name without the secret in its parameter id, as in `test_login[redacted-5f2c81d0]`.

The hidden name depends on the id alone. So a machine that does not know the id for a secret can still
work it out, and find what another machine stored under it.
"""

from __future__ import annotations

import hashlib
import os
import re

from cuemark.secrets.roles import Rules
from cuemark.wire.patterns import lazy

_ID = lazy(r"(?<=\[)(?!redacted-[0-9a-f]{8}\])(?:.+(?=\])|[^\]]+$)", re.S)  # a file's name may be cut
_MAX_PARAMETERS = 32


def of(name: str) -> str:
    """The parameter id in a test's name. Empty if it has none, or if that is already hidden."""
    return found[0] if (found := _ID.search(name)) else ""


def hidden(name: str) -> str:
    def digest(found: re.Match[str]) -> str:
        return "redacted-" + hashlib.sha256(found[0].encode(errors="surrogatepass")).hexdigest()[:8]

    return _ID.sub(digest, name, count=1)


def has_secret(name: str, rules: Rules) -> bool:
    if not (given := of(name)):
        return False
    from cuemark.secrets.redaction import Redactor

    # pytest escapes what is not ASCII. It joins parameters with "-", after which an API key is not seen.
    unescaped = re.sub(r"\\(?:x..|u....|U.{8}|[nrt\\])", _unescape, given)
    parts = unescaped.split("-", _MAX_PARAMETERS)
    texts = {given, *parts, *("-".join(parts[start:]) for start in range(len(parts)))}
    redactor = Redactor(rules, os.environ)
    return any(redactor.text(text) != text for text in texts)


def _unescape(found: re.Match[str]) -> str:
    return found[0].encode(errors="replace").decode("unicode_escape", errors="replace")


def scrubbed(name: str, rules: Rules) -> str:
    return hidden(name) if has_secret(name, rules) else name
