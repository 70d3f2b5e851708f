"""Cassettes of fixtures that outlive one test.

Such a fixture has a cassette of its own, whichever test sets it up, so that each test can run alone.
It is open during the fixture's setup and again during its teardown. The tests' prompts may hold the
fixture's answers, so the two must stay in step:

- All xdist workers of a run get the same answers.
- New answers are saved together with its tests; see `together`.
- `all` records it again only if all of its tests are run.

A test with no cassette needs what its fixtures do to really happen. So a fixture that such a test uses has
only its calls to models in the cassette.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from cuemark import portable
from cuemark.config.options import Options
from cuemark.config.run import current
from cuemark.engine.session import Session
from cuemark.engine.uses import Verdict
from cuemark.errors import CassetteError, CassetteMiss
from cuemark.plugin import naming
from cuemark.plugin.failing import fail
from cuemark.plugin.marking import FOUND, projects_of
from cuemark.store import disk
from cuemark.use import ActiveCassette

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


def names_getfixturevalue(item: Any) -> bool:
    """Whether the test or one of the project's fixtures that it uses asks for a fixture as it runs."""
    if (info := getattr(item, "_fixtureinfo", None)) is None:
        return False
    functions = [
        getattr(item, "obj", item),
        *(one.func for chain in info.name2fixturedefs.values() for one in chain),
    ]
    codes = filter(None, (getattr(inspect.unwrap(function), "__code__", None) for function in functions))
    return any("getfixturevalue" in code.co_names and "-packages" not in code.co_filename for code in codes)


def may_ask_later(item: Any) -> bool:
    """A test that has the request may also hand it to a helper."""
    return "request" in getattr(getattr(item, "_fixtureinfo", None), "argnames", ()) or names_getfixturevalue(
        item
    )


def _variant(definition: pytest.FixtureDef[Any], item: Any) -> Iterator[str]:
    """What tells this setup of the fixture from its others."""
    if definition.argname in definition.argnames:  # it builds on the fixture that it overrides
        overridden = item.session._fixturemanager.getfixturedefs(definition.argname, item)
        yield f"override{overridden.index(definition)}"
    if case := getattr(item, "callspec", None):
        for name in sorted(upstream(item, [definition.argname]) & case.params.keys()):
            value = case.params[name]
            yield str(value if isinstance(value, str | int | float | None) else case.indices[name])


def defined_in(definition: pytest.FixtureDef[Any], request: Any) -> Path | None:
    """The file or folder of the tests that may share this setup. None for a plugin's fixture."""
    if definition.scope in ("module", "class"):
        return Path(request.node.path)
    root, test = request.config.rootpath, request._pyfuncitem.path
    if (place := definition.baseid.partition("::")[0]) and test.is_relative_to(root):
        return Path(root / place)
    # The id is empty for the root's own conftest, and says little outside the root.
    source = _source(definition) or root
    if source.name == "conftest.py" and test.is_relative_to(source.parent):
        return source.parent
    if source == test:
        return source
    node = getattr(definition, "node", None)  # pytest 8 has none
    return None if node is None or isinstance(node, pytest.Session) else Path(node.path)


def _source(definition: pytest.FixtureDef[Any]) -> Path | None:
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    return Path(code.co_filename) if code else None


def path_of(definition: pytest.FixtureDef[Any], request: Any, root: Path, options: Options) -> Path:
    is_recording = options.saves
    name = xunit[1] if (xunit := XUNIT.match(definition.argname)) else definition.argname
    if variant := list(_variant(definition, request._pyfuncitem)):
        name += f"[{','.join(variant)}]"

    def full_name(owner: str) -> str:
        return naming.FIXTURE_PREFIX + (f"{owner}.{name}" if owner else name)

    if definition.scope in ("module", "class"):
        full = full_name(naming.name_of(request.node))
        path = naming.in_folder_of(root, request.node.path, naming.file_name(full), is_recording=is_recording)
        return naming.without_secret(path, full, options.redact, is_recording=is_recording)
    # It is named by where it is defined, since two conftests or classes may use one name.
    place, _, classes = definition.baseid.partition("::")
    if root != request.config.rootpath:
        home = defined_in(definition, request)
        place = portable.relative(home, root) if home and home.is_relative_to(root) else ""
    folder = plain = root / naming.FOLDER / place.removesuffix(".py")
    source = _source(definition) or root
    if not source.is_relative_to(root) and (
        source.name == "conftest.py" or source == request._pyfuncitem.path
    ):
        folder = naming.folder_of(root, source)
    full = full_name(classes.replace("::", "."))
    path = naming.existing(folder / naming.file_name(full), plain / naming.file_name(full_name("")))
    return naming.without_secret(path, full, options.redact, is_recording=is_recording)


def _has_unnamed_variants(definition: pytest.FixtureDef[Any], users: Sequence[Any]) -> bool:
    """Whether two values of a parameter give one name, as the first items of two lists of objects do."""
    first: dict[tuple[str, ...], list[object]] = {}
    for user in users:
        if case := getattr(user, "callspec", None):
            values = [
                case.params[name]
                for name in sorted(upstream(user, [definition.argname]) & case.params.keys())
            ]
            if repr(first.setdefault(tuple(_variant(definition, user)), values)) != repr(values):
                return True
    return False


def _home(definition: pytest.FixtureDef[Any], request: Any) -> Path:
    """As `defined_in`. A plugin's fixture is shared by the tests of a project."""
    item = request._pyfuncitem
    return defined_in(definition, request) or projects_of(request.config).of_node(item).root


def _is_named_whole(home: Path, config: pytest.Config) -> bool:
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        return True
    given = (config.invocation_params.dir / argument for argument in config.args if "::" not in argument)
    return any(home.is_relative_to(path.resolve()) for path in given)


def has_unseen_tests(definition: pytest.FixtureDef[Any], request: Any) -> bool:
    """Whether pytest's arguments may have kept tests that use the fixture from being collected."""
    if definition.scope == "class" or _is_named_whole(home := _home(definition, request), request.config):
        return False
    found = [node for node in request.config.stash[FOUND] if node.path == home]
    classes = {node for node in found if isinstance(node, pytest.Class)}
    return home.is_dir() or bool(classes - {node.parent for node in found})


def _has_cassettes(path: Path, config: pytest.Config) -> bool:
    root = projects_of(config).of_folder(path if path.is_dir() else path.parent).root
    return (root / naming.FOLDER if path == root else naming.folder_of(root, path)).exists()


def _all_run(definition: pytest.FixtureDef[Any], request: Any, users: Sequence[pytest.Item]) -> bool:
    config, is_local = request.config, definition.scope in ("module", "class")
    if not _is_named_whole(home := _home(definition, request), config):
        return False
    ignored = (config.invocation_params.dir / path for path in config.option.ignore or ())
    if not is_local and any(path.is_relative_to(home) and _has_cassettes(path, config) for path in ignored):
        return False
    return not getattr(config.option, "lf", False) and set(users) <= set(request.session.items)


class SharedFixture:
    """One setup of such a fixture.

    `users` are the cassette tests that were collected for it, and those that may ask for it as they run.
    Without `is_needed`, it gets a cassette only if one of them does.
    """

    session: Session
    only_for: Path | None = None  # the root of the one project that this setup is for
    is_forked = False  # each test sets it up again, in a process of its own

    def __init__(
        self,
        definition: pytest.FixtureDef[Any],
        request: Any,
        users: Sequence[pytest.Item],
        *,
        is_needed: bool,
    ) -> None:
        self._definition, self._request, self.users = definition, request, users
        self.is_needed = is_needed
        self.owner = f"fixture {definition.argname}"
        self.results: dict[str, Verdict] = {}  # of the tests that have used it

    def is_used_by(self, item: Any) -> bool:
        """The request, unlike the item, also knows what was asked for by `getfixturevalue`."""
        return self._definition.argname in getattr(getattr(item, "_request", None), "fixturenames", ())

    def tear_down(self) -> None:
        """As pytest does when a fixture's parameter changes. Tested with pytest 9.2."""
        self._definition.finish(self._request)

    def _verdict(self) -> Verdict:
        results = self.results.values()
        return "passed" if "passed" in results else "failed" if "failed" in results else "stopped"

    def _turn(self, path: Path, options: Options) -> AbstractContextManager[Any]:
        if not options.saves or not hasattr(self._request.config, "workerinput"):
            return nullcontext()
        return disk.locked(path.with_suffix(".setup"), timeout_s=-1)

    def _check_fork(self, path: Path, options: Options) -> None:
        """Each fork would get other answers, and only one set of them could be saved."""
        if not self.is_forked or options.record != "all" or len(self.users) < 2 or not path.exists():
            return
        if path.stat().st_mtime < current().started_at:
            raise CassetteError(
                f"The {self.owner} cannot be recorded again while each of its tests runs in a fork. "
                "Record without --forked, or use --cassette-record=missing.",
                path=path,
            )

    def set_up(
        self,
        path: Path,
        options: Options,
        make: Callable[[Path, Options], ActiveCassette],
        end: Callable[[SharedFixture, Verdict], None],
    ) -> Generator[None, object, object]:
        """Wrap the setup of the fixture, and arrange the same for its teardown."""
        __tracebackhide__ = True
        definition, request = self._definition, self._request
        is_spared = options.record == "all" and not _all_run(definition, request, self.users)
        options = replace(options, record="missing") if is_spared else options
        if options.record == "missing" and _has_unnamed_variants(definition, self.users):
            options = replace(options, drop_unused=False)
        self.turn = partial(self._turn, path, options)
        failure: Verdict | None = "stopped"  # of the setup

        def finish() -> None:
            __tracebackhide__ = True
            if not failure:
                in_use.__exit__()
            if is_spared and any(call.replayed for call in session.calls):
                session.outcome.notes.append(
                    f"{path.name} was replayed, as not all tests of its fixture were run. "
                    "To record it again, run them all."
                )
            end(self, failure or self._verdict())
            if not failure and session.misses:
                fail(session.misses[0])

        with self.turn():
            self._check_fork(path, options)
            in_use = make(path, options)
            self.session = session = in_use.session
            request.addfinalizer(finish)  # finalizers run last to first, so this follows the fixture's own
            try:
                with in_use:
                    value = yield
            except (Exception, CassetteMiss, pytest.fail.Exception, pytest.skip.Exception):
                failure = "failed"
                if not session.misses:
                    raise
            session.share()
        if session.misses:
            fail(session.misses[0], request)
        failure = None
        request.addfinalizer(in_use.__enter__)
        return value
