"""Which projects use cuemark, and which of their tests have a cassette."""

from collections.abc import Container
from itertools import islice
from pathlib import Path
from typing import Any

import pytest

from cuemark.config.pyproject import settings_at
from cuemark.errors import OptionError

RUNNER, VCR_PLUGIN = "cuemark-runner", "cuemark-vcr"
FIXTURES = frozenset({"cassette", "prompt_cache", "ledger", "cassette_server"})
# Every test and collector that pytest has come across, also those that its arguments then leave out.
FOUND = pytest.StashKey[list[pytest.Item | pytest.Collector]]()

_MAX_FILES = 20  # a folder of that name may be full of another recorder's


def settings_of(root: Path) -> Container[str] | None:
    """The names in `[tool.cuemark]`. A project that turns out to use us is told of a bad file later."""
    try:
        found = settings_at(root)
    except OptionError:
        return None
    return found and (found[1] if isinstance(found[1], dict) else ())


def has_cassettes(root: Path) -> bool:
    """Whether a project has cassettes of ours. This is known before anything is imported."""
    files = islice(filter(Path.is_file, (root / "cassettes").rglob("*.json")), _MAX_FILES)
    return any(b'"cuemark":' in path.read_bytes() for path in files)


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


def _is_ours(item: Any, name: str) -> bool:
    """Whether `name` is our fixture for `item`. No public API tells; tested with pytest 8.2 and 9.2."""
    for definition in reversed(item._fixtureinfo.name2fixturedefs.get(name, ())):
        if definition.func.__module__.startswith(str(__package__)):
            return True
        if name not in definition.argnames:
            break
    return False
