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
_RUN = re.compile(r"[A-Za-z0-9]{20,}")


def is_mask(value: str) -> bool:
    """Whether a filter wrote this, as in `**REDACTED**`, `<filtered>` or `X-API-KEY-XXX`."""
    return bool(_MASK.search(value[:1000]))


def is_placeholder(value: str) -> bool:
    """Whether this is a mask or a made-up credential. A long random run makes it neither."""
    if any(len(set(run)) >= 10 and not run.isalpha() for run in _RUN.findall(value)):
        return False
    return is_mask(value) or len(set(value)) < 6 or bool(_MADE_UP.search(value[:1000]))
