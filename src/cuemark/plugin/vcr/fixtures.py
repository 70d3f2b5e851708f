"""The fixtures of pytest-recording and pytest-vcr. Ours override those that would open vcrpy's cassette."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

from cuemark.plugin.detection import RUNNER, is_served
from cuemark.plugin.vcr.view import VcrCassette
from cuemark.session.cassette import log_of
from cuemark.session.session import Session


def _session(request: pytest.FixtureRequest) -> Session:
    __tracebackhide__ = True
    runner: Any = request.config.pluginmanager.get_plugin(RUNNER)
    session = log_of(runner.cassette_for(request))
    assert isinstance(session, Session)
    return session


class OfPytestVcr:
    """Its `vcr` is a `VCR`, and stays."""

    @pytest.fixture
    def vcr_cassette(self, request: pytest.FixtureRequest) -> VcrCassette:
        """This test's cassette, as vcrpy would show it."""
        return VcrCassette(_session(request))


class OfPytestRecording(OfPytestVcr):
    @pytest.fixture
    def vcr(self, request: pytest.FixtureRequest) -> VcrCassette | None:
        """This test's cassette, as vcrpy would show it, or None without the marker."""
        is_on = is_served(request.node) and not request.config.option.no_cassettes
        return VcrCassette(_session(request)) if is_on else None

    @pytest.fixture(autouse=True)
    def block_network(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Refuses sockets where the marker or the flag asks for it, unless the test is recording."""
        marker, flag = request.node.get_closest_marker("block_network"), request.config.getoption
        if not (marker or flag("--block-network")) or (
            is_served(request.node) and not _session(request).is_offline
        ):
            yield
            return
        from cuemark.plugin.vcr.network import blocked

        def setting(name: str) -> Any:
            marked = marker and marker.kwargs.get(name)
            flagged = flag("--" + name.replace("_", "-"), None)
            return marked or flagged or request.getfixturevalue("vcr_config").get(name)

        hosts = setting("allowed_hosts") or ()
        hosts = hosts.split(",") if isinstance(hosts, str) else hosts
        with blocked(hosts, allow_private_ips=bool(setting("allow_private_ips"))):
            yield


class WithoutEither(OfPytestRecording):
    """Also the fixtures that a suite's own may ask for."""

    @pytest.fixture(scope="session")
    def vcr_config(self) -> dict[str, Any]:
        """Override this to give vcrpy's options."""
        return {}

    @pytest.fixture(scope="session")
    def record_mode(self, pytestconfig: pytest.Config) -> str:
        """vcrpy's name for the record mode."""
        return pytestconfig.getoption("--record-mode") or "none"

    @pytest.fixture(scope="session")
    def disable_recording(self, pytestconfig: pytest.Config) -> bool:
        """Whether cassettes are off."""
        return bool(pytestconfig.option.no_cassettes)

    @pytest.fixture(scope="module")
    def vcr_cassette_dir(self, request: pytest.FixtureRequest) -> str:
        """Where pytest-recording kept this file's cassettes."""
        return str(request.path.parent / "cassettes" / request.path.stem)

    @pytest.fixture
    def vcr_cassette_name(self, request: pytest.FixtureRequest) -> str:
        """What vcrpy's plugins called this test's cassette."""
        return f"{request.cls.__name__}.{request.node.name}" if request.cls else str(request.node.name)

    @pytest.fixture
    def default_cassette_name(self, vcr_cassette_name: str) -> str:
        """The same, by pytest-recording's name for it."""
        return vcr_cassette_name
