"""The flags of pytest-recording and pytest-vcr.

A record mode counts only if it was given for this run. One in a suite's settings cost nothing on vcrpy,
which does not compare prompts. Here it would send each edited prompt to the provider.
"""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from itertools import pairwise
from typing import Any

import pytest

_MODES = {"none": "none", "once": None, "new_episodes": "missing", "all": "all", "rewrite": "all"}
_MODE_FLAGS = ("--record-mode", "--vcr-record", "--vcr-record-mode")
_OFF_FLAGS = ("--disable-recording", "--disable-vcr")


def declare(parser: pytest.Parser) -> None:
    """Those that no plugin or conftest has declared."""
    options: list[tuple[str, dict[str, Any]]] = [
        *((flag, {"choices": list(_MODES), "help": "vcrpy's record mode"}) for flag in _MODE_FLAGS),
        *((flag, {"action": "store_true", "help": "as --no-cassettes"}) for flag in _OFF_FLAGS),
        ("--block-network", {"action": "store_true", "help": "refuse sockets, unless a test is recording"}),
        ("--allowed-hosts", {"help": "patterns of hosts that are not blocked, with commas between"}),
        ("--allow-private-ips", {"action": "store_true", "help": "do not block private addresses"}),
    ]
    # No public API lists the declared flags; tested with pytest 8.2 and 9.2.
    groups = [*parser._groups, parser._anonymous]
    taken = {name for group in groups for option in group.options for name in option.names()}
    for flag, settings in options:
        if flag not in taken:
            parser.getgroup("cuemark").addoption(flag, **settings)


def mode_in(arguments: list[str]) -> str | None:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    modes = [value for flag, value in pairwise(words) if flag in _MODE_FLAGS and value in _MODES]
    return modes[-1] if modes else None


class Flags:
    """They are read before conftests are imported, when pytest may not know them yet."""

    def __init__(self, config: pytest.Config) -> None:
        typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *map(str, config.invocation_params.args)]
        self.mode = mode_in(typed)
        self._is_off = any(flag in (*typed, *config.getini("addopts")) for flag in _OFF_FLAGS)

    def apply(self, arguments: Namespace) -> None:
        """Set our own flags, which win where they were given."""
        arguments.no_cassettes |= self._is_off
        if self.mode and not arguments.cassette_record:
            arguments.cassette_record = _MODES[self.mode]
