"""The pytest entry point. It declares flags, a marker and fixtures, and loads the rest on first use."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from glob import glob
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from cuemark.matching import config as settings
from cuemark.plugin.detection import FIXTURES, FOUND, GUARD, RUNNER, VCR_PLUGIN, uses_cassette
from cuemark.plugin.projects import Project, projects_of, settings_of
from cuemark.storage.lock_folder import lock_folder

if TYPE_CHECKING:
    from cuemark.clients.proxy.server import CassetteServer
    from cuemark.compress.ledger import CacheMarkLedger
    from cuemark.plugin.runner import Runner
    from cuemark.prompt_cache.assertions import PromptCache
    from cuemark.session.cassette import Cassette


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cuemark", "recording and replaying LLM calls")
    group.addoption(
        "--cassette-record",
        metavar="MODE",
        help="none (the default) only replays; missing records new calls; all records every call again; "
        "accept keeps the answers of changed requests; verify checks recordings against the provider; "
        "compare sends changed calls, writes nothing and shows what differs",
    )
    group.addoption(
        "--cassette-replay",
        metavar="MODE",
        help="the pace: burst (the default), paced, fast-forward or virtual",
    )
    group.addoption("--no-cassettes", action="store_true", help="run every call live and write nothing")
    # Two flags, since an optional value would swallow the path in `pytest --cassette-prune tests`.
    for flag, mode, verb in (
        ("--cassette-prune", "delete", "remove"),
        ("--cassette-prune=list", "list", "list"),
    ):
        description = f"{verb} the cassettes that no test owns"
        group.addoption(flag, dest="cassette_prune", action="store_const", const=mode, help=description)
    group.addoption("--cassette-report", metavar="FILE", help="write an HTML report of the cassette tests")


def runner_of(config: pytest.Config) -> Runner:
    """The part of the plugin that only a run with cassettes needs."""
    found: Runner | None = config.pluginmanager.get_plugin(RUNNER)
    if found is None:
        from cuemark.plugin.runner import Runner

        found = Runner(config)
        config.pluginmanager.register(found, RUNNER)
    return found


def _follow(config: pytest.Config, project: Project, *, is_early: bool = False) -> None:
    """Apply a project's settings to calls outside cassettes. The first project that uses us starts that."""
    if guard := config.pluginmanager.get_plugin(GUARD):
        guard.follow(project, keeps_others=is_early)
    elif projects_of(config).is_used(project):
        from cuemark.plugin.unmarked import watch

        watch(config, config.known_args_namespace if is_early else config.option).follow(project)


def _enter(node: pytest.Item | pytest.Collector) -> None:
    projects = projects_of(node.config)
    projects.node = node
    _follow(node.config, projects.of_node(node))


def _first_folders(config: pytest.Config) -> Iterator[Path]:
    """The folders whose conftests pytest imports before it collects."""
    here = config.invocation_params.dir
    given = [here / str(one).partition("::")[0] for one in config.known_args_namespace.file_or_dir]
    if not given and here == config.rootpath:
        patterns = (one for one in config.getini("testpaths") if not os.path.isabs(one))
        given = [here / path for one in patterns for path in glob(one, root_dir=here, recursive=True)]
    for path in filter(os.path.exists, given or [here]):
        yield Path(os.path.abspath(path if path.is_dir() else path.parent))


class _NoRewriteFinder:
    """Keeps pytest from rewriting our modules, as it does all of a plugin's package.

    It would ignore the bytecode that pip has compiled, and compile them again in each new environment.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("cuemark.") else None

    def remove(self) -> None:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not self]


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    sys.meta_path.insert(0, finder := _NoRewriteFinder())
    early_config.add_cleanup(finder.remove)
    with suppress(OSError):  # a run that saves nothing needs no temporary folder
        lock_folder()
    if "vcr_marker" in (settings_of(early_config.rootpath) or ()):
        from cuemark.plugin.vcr import serving

        serving.start(early_config)
    # A conftest may build clients or make calls as it is imported.
    projects = projects_of(early_config)
    first = [projects.of_folder(one) for one in [*_first_folders(early_config)] or [early_config.rootpath]]
    for project in filter(projects.is_used, first):
        _follow(early_config, project, is_early=True)


@pytest.hookimpl(wrapper=True, specname="pytest_load_initial_conftests")
def pytest_declare_vcr_flags(
    early_config: pytest.Config, parser: pytest.Parser
) -> Generator[None, None, None]:
    """This waits for the conftests, since they may declare the same flags."""
    try:
        return (yield)
    finally:
        if early_config.pluginmanager.has_plugin(VCR_PLUGIN):
            from cuemark.plugin.vcr import serving

            serving.declare_flags(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "cassette(name=None, **options): record and replay this test's HTTP calls"
    )
    config.addinivalue_line("markers", "live: this test may call a model outside any cassette")
    settings.runs.append(lambda: runner_of(config).suite.run)
    config.add_cleanup(partial(settings.runs.remove, settings.runs[-1]))
    option = config.option
    if config.pluginmanager.has_plugin(GUARD) or option.cassette_record or option.cassette_replay:
        runner_of(config)  # so that a bad flag or option is a usage error
    if option.cassette_prune == "delete" and option.cassette_record == "compare":
        raise pytest.UsageError("--cassette-record=compare changes no file. Prune in another run.")
    if option.cassette_prune:
        from cuemark.plugin.prune import Pruner

        config.pluginmanager.register(Pruner(config, runner_of(config).suite))
    if option.cassette_report:
        from cuemark.plugin.report import Reporter

        config.pluginmanager.register(Reporter(config, runner_of(config).suite))


@pytest.hookimpl(wrapper=True, trylast=True)  # before --lf takes tests out
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    _enter(collector)
    report = yield
    collector.config.stash.setdefault(FOUND, []).extend(report.result)
    return report


def _note_cassette_test(item: pytest.Item) -> None:
    guard: Any = item.config.pluginmanager.get_plugin(GUARD)
    guard.note_cassette_test(projects_of(item.config).of_node(item))


def pytest_itemcollected(item: pytest.Item) -> None:
    if uses_cassette(item):
        runner_of(item.config).suite.collected.append(item)
        _note_cassette_test(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    _enter(item)
    if uses_cassette(item):  # a hook may have added the marker after collection
        runner_of(item.config).begin(item)
        _note_cassette_test(item)
    elif item.get_closest_marker("vcr") and FIXTURES.intersection(getattr(item, "fixturenames", ())):
        from cuemark.plugin.vcr.beside import prepare

        prepare(item.config)
    try:
        return (yield)
    finally:
        if started := item.config.pluginmanager.get_plugin(RUNNER):
            started.end()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    # xdist calls this twice for a worker that was interrupted.
    if output := getattr(node, "workeroutput", {}).pop("cuemark", None):
        runner_of(node.config).merge(output)


@pytest.fixture(scope="session")
def cassette_config() -> dict[str, Any]:
    """Override this to give options to the cassettes of a folder, a module or a class."""
    return {}


@pytest.fixture
def cassette(request: pytest.FixtureRequest) -> Cassette:
    """This test's cassette. Asking for it records and replays the test, as `@pytest.mark.cassette` does."""
    return runner_of(request.config).cassette_for(request)


@pytest.fixture
def prompt_cache(request: pytest.FixtureRequest) -> PromptCache:
    """Assertions on the prompt cache, over the calls that this test makes."""
    return runner_of(request.config).calls_for(request).prompt_cache


@pytest.fixture
def ledger(request: pytest.FixtureRequest) -> Iterator[CacheMarkLedger]:
    """A `CacheMarkLedger` that observes this test's calls, and so knows how much of each prompt is cached."""
    from cuemark.compress.ledger import CacheMarkLedger

    calls, marks = runner_of(request.config).calls_for(request), CacheMarkLedger()
    for call in calls.calls:
        marks.observe(call)
    calls.observers.append(marks.observe)
    yield marks
    calls.observers.remove(marks.observe)
    marks.close()


@pytest.fixture(scope="session")
def cassette_server(request: pytest.FixtureRequest) -> Iterator[CassetteServer]:
    """Base URLs on loopback that serve the running test's cassette, for browsers and other programs."""
    from cuemark.plugin.fixtures.server import RunServer

    runner = runner_of(request.config)
    with RunServer(runner.sessions) as server:
        runner.suite.own_ports.add(server.port)
        yield server
