"""Cassettes of fixtures that outlive one test.

Such a fixture has a cassette of its own, whichever test sets it up, so that each test can run alone.
It is open during the fixture's setup and again during its teardown.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from cuemark.engine.cassette import Cassette
from cuemark.intercept.use import InUse
from cuemark.plugin import naming


def path_of(definition: pytest.FixtureDef[Any], request: Any, root: Path) -> Path:
    name = definition.argname
    if hasattr(request, "param"):
        is_plain = isinstance(request.param, str | int | float | bool | None)
        name += f"[{request.param if is_plain else request.param_index}]"
    node = request.node
    if definition.scope in ("module", "class"):
        owner = naming.name_of(node)
        folder, name = naming.folder_of(root, node.path), f"{owner}.{name}" if owner else name
    else:  # named by where it is defined, since two conftests may use one name
        place = definition.baseid.partition("::")[0]
        folder = root / naming.FOLDER / place.removesuffix(".py")
    return folder / naming.file_name(naming.FIXTURE_PREFIX + name)


def set_up(
    cassette: Cassette, request: Any, report: Callable[[Cassette], None]
) -> Generator[None, object, object]:
    """Wrap the setup of a fixture, and arrange the same for its teardown."""
    __tracebackhide__ = True
    in_use = InUse(cassette)
    failed = True
    reopened = False

    def finish() -> None:
        __tracebackhide__ = True
        if reopened:
            in_use.__exit__()
        try:
            cassette.finish(passed=not failed, drop_unused=True)
        finally:
            report(cassette)
        if cassette.misses and not failed:
            pytest.fail(str(cassette.misses[0]), pytrace=False)

    def reopen() -> None:
        nonlocal reopened
        in_use.__enter__()
        reopened = True

    # Finalizers run last to first, so these two enclose the fixture's own.
    request.addfinalizer(finish)
    with in_use:
        value = yield
    request.addfinalizer(reopen)
    if cassette.misses:
        request._fixturedef.cached_result = (
            None,
            request._fixturedef.cache_key(request),
            (cassette.misses[0], None),
        )
        raise cassette.misses[0]
    failed = False
    return value
