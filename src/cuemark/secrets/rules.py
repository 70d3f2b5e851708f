"""What the `redact` option holds."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """The user's additions to the built-in rules."""

    headers: frozenset[str] = frozenset()  # in lower case
    fields: frozenset[str] = frozenset()  # squashed
    values: tuple[str | re.Pattern[str], ...] = ()
    functions: tuple[Callable[[str], str], ...] = ()
