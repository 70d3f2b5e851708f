"""Runs first in each Python child of a cassette, which may be an older Python that lacks cuemark.

Such a child keeps the proxy variables. For the clients that ignore those, the web's two ports are
looked up as the proxy's.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _divert_web_ports(proxy_port: int) -> None:
    import socket

    look_up = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        is_web = host and str(port) in ("80", "443", "http", "https")
        return look_up(*(("127.0.0.1", proxy_port) if is_web else (host, port)), *args, **kwargs)

    socket.getaddrinfo = getaddrinfo


def _hand_on(names: list[str]) -> None:
    import subprocess

    start, ours = subprocess.Popen.__init__, {name: os.environ.get(name, "") for name in names}

    def init(*args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None and "CUEMARK_PARENT" not in kwargs["env"]:
            kwargs["env"] = {**kwargs["env"], **ours}
        start(*args, **kwargs)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def _has_cuemark(version: str) -> bool:
    try:
        import cuemark
    except ImportError:
        return False
    return cuemark.__version__ == version


def _join() -> None:
    import json

    parent = json.loads(os.environ["CUEMARK_PARENT"])
    if _has_cuemark(parent["version"]):
        from cuemark import child

        child.start(parent["ticket"], parent["before"])
    else:
        _divert_web_ports(parent["port"])
        _hand_on(parent["names"])


def _forget_shadowed(loaded: set[str]) -> None:
    """A script may lie beside an `email.py` of its own, which Python would not look for once we have one."""
    script = sys.argv[0] if sys.argv else ""
    folder = os.curdir if script in ("", "-c", "-m") else os.path.dirname(os.path.realpath(script))
    for top in {name.partition(".")[0] for name in loaded} & loaded - {"cuemark"}:
        if any(os.path.isfile(os.path.join(folder, top + end)) for end in (".py", "/__init__.py")):
            for name in loaded:
                if name.partition(".")[0] == top:
                    del sys.modules[name]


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
            before = set(sys.modules)
            _join()
            _forget_shadowed(set(sys.modules) - before)
