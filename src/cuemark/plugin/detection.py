"""Which tests have a cassette, and which fixtures a test depends on. Every pytest run loads this."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pytest

# The names under which our parts register with pytest.
RUNNER, GUARD, VCR_PLUGIN = "cuemark-runner", "cuemark-unmarked", "cuemark-vcr"
FIXTURES = frozenset({"cassette", "prompt_cache", "ledger", "cassette_server"})
# Every test and collector that pytest has come across, also those that its arguments then leave out.
FOUND = pytest.StashKey[list[pytest.Item | pytest.Collector]]()


def is_served(item: pytest.Item) -> bool:
    """Whether it was written for vcrpy, and `vcr_marker` gives it one of our cassettes."""
    return item.config.pluginmanager.has_plugin(VCR_PLUGIN) and bool(
        item.get_closest_marker("vcr")
        or ("vcr_cassette" in getattr(item, "fixturenames", ()) and _is_ours(item, "vcr_cassette"))
    )


def asks_for_cassette(item: pytest.Item) -> bool:
    return "cassette" in getattr(item, "fixturenames", ()) and _is_ours(item, "cassette")


def uses_cassette(item: pytest.Item) -> bool:
    if item.get_closest_marker("cassette") or is_served(item):
        return True
    asked = FIXTURES.intersection(getattr(item, "fixturenames", ()))
    # A suite may have a `ledger` of its own, or be using another recorder's `cassette`.
    return any(_is_ours(item, name) for name in asked) and not item.get_closest_marker("vcr")


def definitions_of(item: Any, name: str) -> Iterator[pytest.FixtureDef[Any]]:
    """The fixture `name` of `item`, then each that it overrides and builds on.

    No public API tells; tested with pytest 8.2 and 9.2.
    """
    for definition in reversed(item._fixtureinfo.name2fixturedefs.get(name, ())):
        yield definition
        if name not in definition.argnames:
            return


def _is_ours(item: pytest.Item, name: str) -> bool:
    return any(one.func.__module__.startswith(str(__package__)) for one in definitions_of(item, name))


def upstream(item: Any, names: Sequence[str]) -> set[str]:
    """These fixtures, and all that they depend on. pytest has no public way to ask; tested with 9.2."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            for definition in item.session._fixturemanager.getfixturedefs(name, item) or ():
                waiting += definition.argnames
    return found
