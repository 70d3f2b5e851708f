"""Runs first in each Python child of a cassette, which may be an older Python that lacks cuemark.

Such a child keeps the proxy variables. For the clients that ignore those, the web's two ports are
looked up as the proxy's.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def _divert_web_ports(proxy_port: int) -> None:
    import socket

    look_up = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        is_web = host and str(port) in ("80", "443", "http", "https")
        return look_up(*(("127.0.0.1", proxy_port) if is_web else (host, port)), *args, **kwargs)

    socket.getaddrinfo = getaddrinfo


def _join(parent: dict[str, Any]) -> None:
    try:
        import cuemark
    except ImportError:
        return _divert_web_ports(parent["port"])
    if cuemark.__version__ != parent["version"]:
        return _divert_web_ports(parent["port"])
    from cuemark import child

    child.start(parent["ticket"], parent["before"])


def _run_the_next() -> None:
    """The `sitecustomize` that this one hides."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = own
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    try:
        _run_the_next()
    finally:
        if "CUEMARK_PARENT" in os.environ:
            _join(json.loads(os.environ["CUEMARK_PARENT"]))
