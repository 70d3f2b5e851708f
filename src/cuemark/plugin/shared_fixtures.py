"""Cassettes of fixtures that outlive one test.

Such a fixture has a cassette of its own, whichever test sets it up, so that each test can run alone.
It is open during the fixture's setup and again during its teardown. The tests' prompts may hold the
fixture's answers, so the two must stay in step:

- All xdist workers of a run get the same answers.
- It is saved only if one of its tests passed.
- `all` records it again only if all of its tests are run.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from cuemark.config.options import Options
from cuemark.engine.session import Session
from cuemark.errors import CassetteMiss
from cuemark.plugin import naming
from cuemark.plugin.failing import fail
from cuemark.store import disk
from cuemark.use import InUse

# pytest turns `setup_class`, `setUpClass` and the like into fixtures with these names.
XUNIT = re.compile(r"_(?:xunit|unittest)_(\w+?)_fixture_")


def upstream(item: Any, names: Sequence[str]) -> set[str]:
    """These fixtures, and all that they depend on. pytest has no public way to ask; tested with 9.2."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            for definition in item.session._fixturemanager.getfixturedefs(name, item) or ():
                waiting += definition.argnames
    return found


def _variant(definition: pytest.FixtureDef[Any], item: Any) -> Iterator[str]:
    """What tells this setup of the fixture from its others."""
    if definition.argname in definition.argnames:  # it builds on the fixture that it overrides
        overridden = item.session._fixturemanager.getfixturedefs(definition.argname, item)
        yield f"override{overridden.index(definition)}"
    if case := getattr(item, "callspec", None):
        for name in sorted(upstream(item, [definition.argname]) & case.params.keys()):
            value = case.params[name]
            yield str(value if isinstance(value, str | int | float | None) else case.indices[name])


def path_of(definition: pytest.FixtureDef[Any], request: Any, root: Path) -> Path:
    name = xunit[1] if (xunit := XUNIT.match(definition.argname)) else definition.argname
    if variant := list(_variant(definition, request._pyfuncitem)):
        name += f"[{','.join(variant)}]"
    node = request.node
    if definition.scope in ("module", "class"):
        owner = naming.name_of(node)
        folder, name = naming.folder_of(root, node.path), f"{owner}.{name}" if owner else name
    else:  # named by where it is defined, since two conftests may use one name
        place = definition.baseid.partition("::")[0]
        folder = root / naming.FOLDER / place.removesuffix(".py")
    return folder / naming.file_name(naming.FIXTURE_PREFIX + name)


def _all_run(definition: pytest.FixtureDef[Any], request: Any, users: Sequence[pytest.Item]) -> bool:
    config, is_local = request.config, definition.scope in ("module", "class")
    home = request.node.path if is_local else config.rootpath / definition.baseid.partition("::")[0]
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        given = (config.invocation_params.dir / argument for argument in config.args if "::" not in argument)
        if not any(home.is_relative_to(path.resolve()) for path in given):
            return False
    return not getattr(config.option, "lf", False) and set(users) <= set(request.session.items)


class SharedFixture:
    """One setup of such a fixture. `users` are the cassette tests that were collected for it."""

    def __init__(
        self, definition: pytest.FixtureDef[Any], request: Any, users: Sequence[pytest.Item]
    ) -> None:
        self._definition, self._request, self._users = definition, request, users
        self.has_passing_test = False

    def is_used_by(self, item: Any) -> bool:
        """The request, unlike the item, also knows what was asked for by `getfixturevalue`."""
        return self._definition.argname in getattr(getattr(item, "_request", None), "fixturenames", ())

    def _turn(self, path: Path, options: Options) -> AbstractContextManager[Any]:
        if options.record == "none" or not hasattr(self._request.config, "workerinput"):
            return nullcontext()
        return disk.locked(path.with_suffix(".setup"), timeout_s=-1)

    def set_up(
        self,
        root: Path,
        options: Options,
        make: Callable[[Path, Options], Session],
        report: Callable[[Session], None],
    ) -> Generator[None, object, object]:
        """Wrap the setup of the fixture, and arrange the same for its teardown."""
        __tracebackhide__ = True
        definition, request = self._definition, self._request
        path = path_of(definition, request, root)
        is_spared = options.record == "all" and not _all_run(definition, request, self._users)
        options = replace(options, record="missing") if is_spared else options
        is_set_up = False

        def finish() -> None:
            __tracebackhide__ = True
            if is_set_up:
                in_use.__exit__()
            if is_spared and any(call.replayed for call in session.calls):
                session.outcome.notes.append(
                    f"{path.name} was replayed, as not all tests of its fixture were run."
                )
            try:
                with self._turn(path, options):
                    session.finish(passed=is_set_up and self.has_passing_test)
            finally:
                report(session)
            if is_set_up and session.misses:
                fail(session.misses[0])

        with self._turn(path, options) as is_shared:
            session = make(path, options)
            in_use = InUse(session)
            request.addfinalizer(finish)  # finalizers run last to first, so this follows the fixture's own
            try:
                with in_use:
                    value = yield
            except (Exception, CassetteMiss):
                if not session.misses:
                    raise
            if is_shared:
                session.share()
        if session.misses:
            fail(session.misses[0], request)
        is_set_up = True
        request.addfinalizer(in_use.__enter__)
        return value
