"""The plugin that `vcr_marker = true` adds. It gives vcrpy's tests and blocks their options.

It also takes the flags of pytest-recording and pytest-vcr. A record mode counts only if it was given for this
run. One in a suite's settings cost nothing on vcrpy, which does not compare prompts. Here it would send each
edited prompt to the provider.
"""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from wrapt import register_post_import_hook

from cuemark.matching.config import options
from cuemark.matching.config.run import from_pyproject
from cuemark.patching import Patches
from cuemark.plugin import configuration
from cuemark.plugin.detection import RUNNER, VCR_PLUGIN
from cuemark.plugin.vcr import fixtures, internals
from cuemark.plugin.vcr.hooks import RecordHooks
from cuemark.plugin.vcr.options import block_path, translate
from cuemark.plugin.vcr.view import VcrCassette
from cuemark.use import CassetteContext

_MARKERS = (
    "vcr: record and replay this test's HTTP calls",
    "default_cassette: the name of vcrpy's cassette; not used",
    "block_network: refuse sockets, unless the test is recording",
)
_MODE_NOTE = (
    "vcrpy's record mode in the suite's settings is not used, so that an edited prompt is not sent to the "
    "provider by accident. To record: --cassette-record=missing"
)


_MODES = {"none": "none", "once": None, "new_episodes": "missing", "all": "all", "rewrite": "all"}
_MODE_FLAGS = ("--record-mode", "--vcr-record", "--vcr-record-mode")
_OFF_FLAGS = ("--disable-recording", "--disable-vcr")


def declare_flags(parser: pytest.Parser) -> None:
    """Declare those of vcrpy's flags that no plugin or conftest has."""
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


def _mode_in(arguments: list[str]) -> str | None:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    modes = [value for flag, value in pairwise(words) if flag in _MODE_FLAGS and value in _MODES]
    return modes[-1] if modes else None


class _Flags:
    """vcrpy's flags, read from the arguments as text, since pytest may not know them before the conftests."""

    def __init__(self, config: pytest.Config) -> None:
        typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *map(str, config.invocation_params.args)]
        self.mode = _mode_in(typed)
        self._is_off = any(flag in (*typed, *config.getini("addopts")) for flag in _OFF_FLAGS)

    def apply(self, arguments: Namespace) -> None:
        """Set our own flags, which win where they were given."""
        arguments.no_cassettes |= self._is_off
        if self.mode and not arguments.cassette_record:
            arguments.cassette_record = _MODES[self.mode]


class _HookSpecs:
    @pytest.hookspec
    def pytest_recording_configure(self, config: pytest.Config, vcr: Any) -> None:
        """pytest refuses a conftest whose hook no plugin declares."""


class VcrMarkerPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._flags = _Flags(config)
        self._flags.apply(config.known_args_namespace)
        self._patches: Patches | None = Patches()
        self._noted: set[str] = set()
        modules = {getattr(plugin, "__name__", "") for plugin in config.pluginmanager.get_plugins()}
        self._has_pytest_vcr = "pytest_vcr" in modules
        self.config_fixture = "vcr" if self._has_pytest_vcr else "vcr_config"
        if self._has_pytest_vcr:
            config.pluginmanager.register(fixtures.OfPytestVcr())
        elif "pytest_recording.plugin" in modules:
            config.pluginmanager.register(fixtures.OfPytestRecording())
        else:
            config.pluginmanager.register(fixtures.WithoutEither())
        register_post_import_hook(self._patch, "vcr")
        config.add_cleanup(self._unpatch)

    def _patch(self, vcr: ModuleType) -> None:
        if self._patches and hasattr(vcr, "VCR"):
            internals.replace_blocks(vcr, self._patches, self._block, VcrCassette)

    def _unpatch(self) -> None:
        if self._patches:
            self._patches.undo()
        self._patches = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._flags.apply(config.option)
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)
        hook = getattr(config.hook, "pytest_recording_configure", None)
        if not (hook and hook.has_spec()):
            config.pluginmanager.add_hookspecs(_HookSpecs)

    @cached_property
    def _from_hooks(self) -> Mapping[str, Any]:
        """What `pytest_recording_configure` sets on a `VCR`."""
        hook = self._config.hook.pytest_recording_configure
        if not hook.get_hookimpls():
            return {}
        try:
            from vcr import VCR  # type: ignore[import-untyped]
        except ImportError:
            self._note_once("pytest_recording_configure is not run, since vcrpy is not installed.")
            return {}
        recorder = VCR(record_mode="none")
        usual = dict(recorder.matchers)
        hook(config=self._config, vcr=recorder)
        if any(usual[name] is not recorder.matchers[name] for name in usual):
            self._note_once(
                "Matchers that replace vcrpy's own are not run. `volatile` leaves parts of a request out."
            )
        return dict(vars(recorder))

    def _note_once(self, note: str) -> None:
        if note not in self._noted:
            self._noted.add(note)
            runner: Any = self._config.pluginmanager.get_plugin(RUNNER)
            runner.suite.summary.notes.append(note)

    def _checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        translated = translate(given)
        for note in translated.notes:
            self._note_once(note)
        modes = given.get("record_mode"), _mode_in(self._config.getini("addopts"))
        if not self._config.option.cassette_record and not self._flags.mode and set(modes) - {None, "none"}:
            self._note_once(_MODE_NOTE)
        checked = options.check(translated.options, "vcrpy's options")
        if "exclude_hosts" in checked:
            checked["exclude_hosts"] += from_pyproject(str(self._config.rootpath)).get("exclude_hosts", ())
        if hooks := RecordHooks.of(given):
            checked["vcr_hooks"] = hooks
        return checked

    def options_of(self, item: Any) -> dict[str, Any]:
        """The checked options of a marked test. The closest marker wins."""
        value = item._request.getfixturevalue(self.config_fixture)
        given = dict(vars(value)) if self._has_pytest_vcr else {**self._from_hooks, **value}
        for marker in reversed(list(item.iter_markers("vcr"))):
            given |= marker.kwargs
        return self._checked(given)

    def mode_for(self, path: Callable[[], Path]) -> dict[str, Any]:
        """`once` records only a cassette that does not exist."""
        is_once = self._flags.mode == "once" and not self._config.option.cassette_record
        return {"record": "none" if path().exists() else "missing"} if is_once else {}

    def _block(self, theirs: str, given: Mapping[str, Any]) -> CassetteContext:
        path = block_path(self._config.rootpath, theirs)
        command = "pytest --cassette-record={}".format
        # A later block may open the same file, and need the calls that this one leaves unused.
        chosen = self._checked(given) | self.mode_for(lambda: path) | {"drop_unused": False}
        return CassetteContext(path, chosen, repeats=True, command=command)


def start(config: pytest.Config) -> None:
    """Call this before conftests are imported, so that their fixtures override ours."""
    run = configuration.from_flags(config.known_args_namespace, str(config.rootpath))
    if run.resolve({}).vcr_marker:
        config.pluginmanager.register(VcrMarkerPlugin(config), VCR_PLUGIN)
