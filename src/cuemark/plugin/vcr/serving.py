"""The plugin that `vcr_marker = true` adds. It gives vcrpy's tests and blocks their options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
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
from cuemark.plugin.vcr import blocks, fixtures, flags
from cuemark.plugin.vcr.hooks import RecordHooks
from cuemark.plugin.vcr.options import block_path, translate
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


class _HookSpecs:
    @pytest.hookspec
    def pytest_recording_configure(self, config: pytest.Config, vcr: Any) -> None:
        """pytest refuses a conftest whose hook no plugin declares."""


class Serving:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._flags = flags.Flags(config)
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
            blocks.install(vcr, self._patches, self._block)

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
        modes = given.get("record_mode"), flags.mode_in(self._config.getini("addopts"))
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
        config.pluginmanager.register(Serving(config), VCR_PLUGIN)
