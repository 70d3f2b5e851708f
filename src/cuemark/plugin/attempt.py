"""One attempt at a test, and its cassette.

The cassette opens before the test's first fixture of function scope, and closes after its last teardown.
It is saved only if all three phases passed, or failed as expected. A miss fails the phase in which it
happened.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cuemark.errors import CassetteError, CassetteMiss, OptionError
from cuemark.matching.config import options
from cuemark.plugin import configuration
from cuemark.plugin.detection import VCR_PLUGIN, is_served, upstream
from cuemark.plugin.failing import fail
from cuemark.plugin.files import naming
from cuemark.plugin.suite import Suite
from cuemark.session.cassette import Cassette
from cuemark.session.record.answered import Verdict
from cuemark.use import ActiveCassette

if TYPE_CHECKING:
    from cuemark.plugin.vcr.serving import VcrMarkerPlugin

CONFIG_FIXTURE = "cassette_config"
_NO_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception)


def _serving(item: pytest.Item) -> VcrMarkerPlugin | None:
    return item.config.pluginmanager.get_plugin(VCR_PLUGIN) if is_served(item) else None


def needed_for_config(item: pytest.Item) -> set[str]:
    """The fixtures that `config_of` sets up."""
    serving = _serving(item)
    return upstream(item, [CONFIG_FIXTURE, *([serving.config_fixture] if serving else [])])


def config_of(item: Any) -> Mapping[str, Any]:
    """The options that a test's fixtures give. Items have no public request; tested with pytest 9.2."""
    if not hasattr(item, "_request"):
        return {}
    own = options.check(item._request.getfixturevalue(CONFIG_FIXTURE), f"the {CONFIG_FIXTURE} fixture")
    return options.combine(serving.options_of(item), own) if (serving := _serving(item)) else own


class Attempt:
    def __init__(self, item: pytest.Item, suite: Suite) -> None:
        self.item, self._suite = item, suite
        self.in_use: ActiveCassette | None = None
        self.verdict: Verdict = "passed"
        self.fixtures: set[Path] = set()  # the cassettes of shared fixtures whose new answers it may quote
        self._has_run = False
        self._reported = 0  # misses that have already failed a phase
        self._is_configuring = False
        self._config: Mapping[str, Any] | None = None

    def config(self) -> Mapping[str, Any]:
        if self._config is None:
            self._is_configuring = True
            try:
                self._config = config_of(self.item)
            finally:
                self._is_configuring = False
        return self._config

    def open(self) -> Cassette:
        __tracebackhide__ = True
        if self.in_use is None:
            item, suite = self.item, self._suite
            try:
                shared, marked = configuration.from_markers(item.iter_markers("cassette"))
                if serving := _serving(item):
                    marked = {**serving.mode_for(partial(suite.path_of, item)), **marked}
                chosen = suite.run.resolve(marked, self.config())
                owner = naming.user_of(item) if shared else ""
                path = suite.path_of(item, chosen)
                in_use = ActiveCassette(
                    suite.session(item, path, chosen, "test", owner), partial(suite.scripting, [item])
                )
                in_use.__enter__()
            except (CassetteError, OptionError) as error:
                fail(error)
            self.in_use = in_use
        return self.in_use.cassette

    def end_setup(self) -> None:
        __tracebackhide__ = True
        self.open()
        assert self.in_use
        self.in_use.credentials.end_setup()
        test = getattr(self.item, "function", None)
        if hasattr(test, "hypothesis") and not self.in_use.session.is_watching:
            from cuemark.plugin.hypothesis_ import fix_examples

            fix_examples(self.item, test)

    def open_before(self, fixture: str) -> None:
        """Open the cassette before a fixture is set up, unless its options depend on that fixture."""
        __tracebackhide__ = True
        if self._is_configuring:
            return
        if self._config is not None or fixture not in needed_for_config(self.item):
            self.open()

    def end_phase(self, error: BaseException | None, *, is_last: bool) -> None:
        """A miss is reported in place of the phase's own error, which it most likely caused."""
        __tracebackhide__ = True
        if isinstance(error, KeyboardInterrupt | pytest.exit.Exception):
            self.verdict = "stopped"
            return
        if error is not None and is_last:  # `note_failure` hears of a teardown too late
            self.verdict = "failed"
        if not self.in_use:
            return
        is_excused = self.item.get_closest_marker("xfail") or isinstance(error, _NO_FAILURES)
        self.in_use.session.report_drift(failed=error is not None and not is_excused, is_last=is_last)
        # Once a miss has failed the test, the later ones of its workers and children are no second error.
        if (miss := self.unreported_miss()) and (error is not None or not self._reported):
            self._reported, self.verdict = len(self.in_use.cassette.misses), "failed"
            fail(miss)
        if error is not None and not isinstance(error, CassetteMiss):
            self.in_use.explain(error)

    def unreported_miss(self) -> CassetteMiss | None:
        return next(iter(self.in_use.cassette.misses[self._reported :]), None) if self.in_use else None

    def after_call(self) -> None:
        __tracebackhide__ = True
        if self.in_use:
            self._has_run = True
            if self.in_use.cassette.options.prefix_stable:
                from cuemark.prompt_cache.assertions import verify_suite_setting

                verify_suite_setting(self.in_use.cassette.prompt_cache)

    def note_failure(self, *, is_expected: bool) -> None:
        if self.verdict in ("passed", "xfailed"):
            self.verdict = "xfailed" if is_expected else "failed"
            self._has_run |= is_expected

    def close(self) -> Verdict:
        """Take the cassette out of use. Returns the verdict on its calls."""
        if self.in_use:
            self.in_use.__exit__(self.verdict != "passed")
        return "stopped" if self.verdict == "passed" and not self._has_run else self.verdict
