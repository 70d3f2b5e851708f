"""pytest-recording's `block_network`. Calls that a cassette answers never get this far."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuemark.patching import Patches
from cuemark.session.routes import own_servers


def _is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return False


@contextmanager
def blocked(allowed_hosts: Sequence[str], *, allow_private_ips: bool) -> Iterator[None]:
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
