"""Which tests have a cassette."""

from typing import Any

import pytest

FIXTURES = frozenset({"cassette", "prompt_cache", "ledger", "cassette_server"})


def uses_cassette(item: pytest.Item) -> bool:
    if item.get_closest_marker("cassette"):
        return True
    asked = FIXTURES.intersection(getattr(item, "fixturenames", ()))
    # A suite may have a `ledger` of its own, or be using another recorder's `cassette`.
    return any(_is_ours(item, name) for name in asked) and not item.get_closest_marker("vcr")


def _is_ours(item: Any, name: str) -> bool:
    """Whether `name` is our fixture for `item`. No public API tells; tested with pytest 8.2 and 9.2."""
    for definition in reversed(item._fixtureinfo.name2fixturedefs.get(name, ())):
        if definition.func.__module__ == __package__:
            return True
        if name not in definition.argnames:
            break
    return False
