"""Where the cassettes of tests and fixtures live."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pytest

FOLDER = "cassettes"
FIXTURE_PREFIX = "fixture."
_MAX_LENGTH = 100
_UNPORTABLE = re.compile(r"[^A-Za-z0-9_.,=+\[\]-]+")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)


def file_name(name: str, *, ambiguous: bool = False) -> str:
    """A name that any file system takes. Where that loses something, a hash keeps it distinct.

    Capitals in a parameter id count as a loss, since `[a]` and `[A]` are one file on macOS and Windows.
    """
    safe = _UNPORTABLE.sub("_", name)[:_MAX_LENGTH]
    parameters = name.partition("[")[2]
    if safe != name or ambiguous or parameters != parameters.lower() or _RESERVED.match(name):
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
        safe = f"{'_' if _RESERVED.match(name) else ''}{safe}-{digest}"
    return f"{safe}.json"


def folder_of(root: Path, source: Path) -> Path:
    """The folder for the cassettes of a test file."""
    relative = source.relative_to(root) if source.is_relative_to(root) else Path(source.name)
    return root / FOLDER / relative.with_suffix("")


def name_of(node: pytest.Item | pytest.Collector) -> str:
    """A test's name with its classes, as in `TestAgent.test_turns[3]`."""
    chain = node.listchain()
    inside = max((i for i, parent in enumerate(chain) if isinstance(parent, pytest.File)), default=len(chain))
    return ".".join(parent.name for parent in chain[inside + 1 :])


def user_of(item: pytest.Item) -> str:
    """The name under which a shared cassette lists a test."""
    return f"{item.nodeid.partition('::')[0]}::{name_of(item)}"


def shared_path(root: Path, name: str) -> Path:
    return root / FOLDER / (name if name.endswith(".json") else f"{name}.json")


def case_twins(items: Iterable[pytest.Item]) -> set[tuple[Path, str]]:
    """The tests, by file and function, whose function differs from another's only in case."""
    functions = {(item.path, name_of(item).partition("[")[0]) for item in items}
    counts = Counter((path, name.lower()) for path, name in functions)
    return {
        (path, name) for path, name in functions if counts[path, name.lower()] > 1 and name != name.lower()
    }
