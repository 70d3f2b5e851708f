"""Telling what people and filters write in place of a secret from the secret itself."""

from __future__ import annotations

import re

_MASK = re.compile(
    r"(?i)redacted|filtered|scrubbed|censored|placeholder|^\W*(dummy|removed|hidden|masked)\W*$"
    r"|\*{3}|(?<![a-z0-9])x{3,}(?![a-z0-9])|^<[^<>]*>$|^\$?\{.*\}$"
)
_MADE_UP = re.compile(
    r"(?i)(?<![a-z])(test(ing)?|dummy|fake|mock(ed)?|example|sample|invalid|wrong|bad|your|not|removed)(?![a-z])"
    r"|api[ _-]?key|(?<![a-z])(key|token|secret)$|123456|abcdef"
)
_EXAMPLE = re.compile(r"(?i)example|sample|your[_-]|dummy|x{5}|0{8}|123456|abcdef|abc123")
_REFUSED = re.compile(r"(?i)invalid|wrong|bad|incorrect|expired|revoked")
_RUN = re.compile(r"[A-Za-z0-9]{20,}")


def is_mask(value: str) -> bool:
    """Whether a filter wrote this, as in `**REDACTED**`, `<filtered>` or `X-API-KEY-XXX`."""
    return bool(_MASK.search(value[:1000]))


def is_placeholder(value: str) -> bool:
    """Whether this is a mask or a made-up credential. A long random run makes it neither."""
    if any(len(set(run)) >= 10 and not run.isalpha() for run in _RUN.findall(value)):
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
