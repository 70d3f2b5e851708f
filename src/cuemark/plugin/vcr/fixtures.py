"""The fixtures of pytest-recording and pytest-vcr. Ours override those that would open vcrpy's cassette."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from cuemark.patching import Patches
from cuemark.plugin.detection import RUNNER, is_served
from cuemark.plugin.vcr.view import VcrCassette
from cuemark.session.cassette import Cassette, log_of
from cuemark.session.routes import own_servers
from cuemark.session.session import Session


def _cassette(request: pytest.FixtureRequest) -> Cassette:
    __tracebackhide__ = True
    runner: Any = request.config.pluginmanager.get_plugin(RUNNER)
    cassette: Cassette = runner.cassette_for(request)
    return cassette


def _is_offline(request: pytest.FixtureRequest) -> bool:
    __tracebackhide__ = True
    session = log_of(_cassette(request))
    return isinstance(session, Session) and session.is_offline


def _is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return False


@contextmanager
def _blocked(allowed_hosts: Sequence[str], *, allow_private_ips: bool) -> Iterator[None]:
    """pytest-recording's `block_network`. Calls that a cassette answers never reach a socket."""

    def guard(connect: Any, connection: object, args: Any, kwargs: Any) -> Any:
        host, port = args[0][:2] if isinstance(args[0], tuple) else (args[0], None)
        host = host if isinstance(host, str) else bytes(host).decode(errors="replace")
        if (
            any(re.match(pattern, host) for pattern in allowed_hosts)
            or (allow_private_ips and _is_private(host))
            or (host == "127.0.0.1" and port in own_servers.proxies)
        ):
            return connect(*args, **kwargs)
        raise RuntimeError(f"Network is disabled for host {host!r}")

    patches = Patches()
    for name in ("connect", "connect_ex"):
        patches.wrap(socket.socket, name, guard)
    try:
        yield
    finally:
        patches.undo()


class OfPytestVcr:
    """Beside pytest-vcr. Its `vcr` fixture is a `VCR` and no cassette, so we leave that alone."""

    @pytest.fixture
    def vcr_cassette(self, request: pytest.FixtureRequest) -> VcrCassette:
        """This test's cassette, as vcrpy would show it."""
        return VcrCassette(_cassette(request))


class OfPytestRecording(OfPytestVcr):
    @pytest.fixture
    def vcr(self, request: pytest.FixtureRequest) -> VcrCassette | None:
        """This test's cassette, as vcrpy would show it, or None without the marker."""
        is_on = is_served(request.node) and not request.config.option.no_cassettes
        return VcrCassette(_cassette(request)) if is_on else None

    @pytest.fixture(autouse=True)
    def block_network(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Refuses sockets where the marker or the flag asks for it, unless the test is recording."""
        marker, flag = request.node.get_closest_marker("block_network"), request.config.getoption
        if not (marker or flag("--block-network")) or (is_served(request.node) and not _is_offline(request)):
            yield
            return

        def setting(name: str) -> Any:
            marked = marker and marker.kwargs.get(name)
            flagged = flag("--" + name.replace("_", "-"), None)
            return marked or flagged or request.getfixturevalue("vcr_config").get(name)

        hosts = setting("allowed_hosts") or ()
        hosts = hosts.split(",") if isinstance(hosts, str) else hosts
        with _blocked(hosts, allow_private_ips=bool(setting("allow_private_ips"))):
            yield


class WithoutEither(OfPytestRecording):
    """With neither plugin installed. It adds their fixtures that a suite's own may depend on."""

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
