"""A plugin for `cuemark export`: it writes down where each test's cassettes live.

pytest-recording replaces characters in a test's name and leaves out its outer classes, so only the
collected test can say which file of its belongs with which of ours.
"""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import pytest

from cuemark.errors import OptionError
from cuemark.plugin import runner_of
from cuemark.plugin.detection import uses_cassette
from cuemark.plugin.files import naming

_FORBIDDEN = re.compile(r"""[<>?%*:|"'/\\]""")
_MAX_NAME = 255 - len(".yaml")
_items: list[pytest.Item] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--cassette-owners", metavar="FILE", help="write each test's cassette names to FILE")


def pytest_itemcollected(item: pytest.Item) -> None:
    _items.append(item)


def _their_path(item: pytest.Item) -> Path:
    owner = getattr(item, "cls", None)
    plain = f"{owner.__name__}.{item.name}" if owner else item.name
    marker = item.get_closest_marker("default_cassette")
    name = str(marker.args[0]) if marker and marker.args else _FORBIDDEN.sub("-", plain)
    if len(name) > _MAX_NAME:
        digest = hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()
        name = f"{name[: _MAX_NAME - len(digest) - 3]}...{digest}"
    return item.path.parent / "cassettes" / item.path.stem / f"{name.removesuffix('.yaml')}.yaml"


def pytest_collection_finish(session: pytest.Session) -> None:
    suite, tests = runner_of(session.config).suite, list[dict[str, Any]]()
    suite.collected += [item for item in _items if item.get_closest_marker("vcr") and not uses_cassette(item)]
    for item in _items:
        try:
            root = suite.project_of(item).root
            ours = suite.path_of(item).relative_to(root / naming.FOLDER)
        except (OptionError, ValueError):
            continue
        user, theirs = naming.user_of(item, root), _their_path(item)
        tests.append({"source": str(item.path), "ours": str(ours), "user": user, "theirs": str(theirs)})
    found = {"tests": tests, "errors": session.testsfailed}
    Path(session.config.getoption("--cassette-owners")).write_text(json.dumps(found))
