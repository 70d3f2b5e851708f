"""Runs first in each Python child of a cassette, which may be an older Python that lacks cuemark.

Nothing is loaded until the child imports a module that could lead to a call. A child that lacks cuemark
keeps the proxy variables. For the clients that ignore those, the web's two ports are looked up as the
proxy's.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These neither make a call nor start a thread or a process. Any other import joins the cassette first.
_HARMLESS = frozenset(
    """__future__ _io argparse atexit codecs collections contextlib dataclasses datetime encodings errno
    fcntl functools io itertools json linecache math os pathlib re resource select shutil signal stat sys
    tempfile textwrap time traceback typing usercustomize warnings""".split()  # noqa: SIM905
)
_TAKE_AN_ENVIRONMENT = ("execve", "posix_spawn", "posix_spawnp")


def _divert_web_ports(proxy_port: int) -> None:
    import socket

    look_up = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        is_web = host and str(port) in ("80", "443", "http", "https")
        return look_up(*(("127.0.0.1", proxy_port) if is_web else (host, port)), *args, **kwargs)

    socket.getaddrinfo = getaddrinfo


def _hand_on(ours: dict[str, str]) -> None:
    import subprocess

    start = subprocess.Popen.__init__

    def init(*args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None and "CUEMARK_PARENT" not in kwargs["env"]:
            kwargs["env"] = {**kwargs["env"], **ours}
        start(*args, **kwargs)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def _has_cuemark(version: str) -> bool:
    try:
        import cuemark
    except ImportError as error:
        if error.name in (None, "cuemark"):
            return False
        raise
    return cuemark.__version__ == version


def _report(environ: dict[str, str], line: str) -> None:
    """As `cuemark.clients.children.link` reads it."""
    try:
        with open(environ["CUEMARK_REPORT"], "a", encoding="utf-8") as file:
            file.write(line + "\n")
    except (KeyError, OSError):
        print(line.partition(" ")[2], file=sys.stderr)


def _keep_on_the_proxy(environ: dict[str, str], error: Exception) -> None:
    """Nothing here can tell HTTP from other traffic, so every connection that avoids the proxy is refused."""
    problem = f"A Python child could not join its cassette: {error!r}."
    _report(environ, f"note {problem} It used the proxy.")
    port = environ.get("HTTPS_PROXY", "").partition("@127.0.0.1:")[2]

    def audit(event: str, args: Any) -> None:
        is_to_a_host = event == "socket.connect" and isinstance(args[1], tuple)
        if is_to_a_host and (args[1][0], str(args[1][1])) != ("127.0.0.1", port):
            message = (
                f"{problem} Its connection to {args[1][0]}:{args[1][1]} was refused, as it could go live."
            )
            _report(environ, f"miss {message}")
            raise ConnectionRefusedError(message)

    sys.addaudithook(audit)
    if port.isdecimal():
        _divert_web_ports(int(port))


def _join(environ: dict[str, str]) -> None:
    before, ours = dict(os.environ), {}
    try:
        import json

        parent = json.loads(environ["CUEMARK_PARENT"])
        ours = {name: environ.get(name, "") for name in parent["names"]}
        if _has_cuemark(parent["version"]):
            from cuemark.clients.children import join
            from cuemark.clients.children.link import Ticket

            return join.start(Ticket(*parent["ticket"]), parent["before"])
        _divert_web_ports(parent["port"])
    except Exception as error:  # the app, or `site`, might swallow it and go on
        for name in set(os.environ) - set(before):
            del os.environ[name]
        os.environ.update(before)
        _keep_on_the_proxy(environ, error)
    _hand_on(ours)


class _JoinOnImport:
    """Joins before an import begins, so that it finds no module half imported."""

    def __init__(self) -> None:
        self._path, self._environ = list(sys.path), dict(os.environ)
        self._has_joined = self._is_importing = False
        self._replaced: list[tuple[object, str, Any, Any]] = []
        self._watch(builtins, "__import__")
        for name in _TAKE_AN_ENVIRONMENT:
            if hasattr(os, name):
                self._watch(os, name)

    def _watch(self, module: object, name: str) -> None:
        original = getattr(module, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._has_joined or self._is_importing or sys.is_finalizing():
                return original(*args, **kwargs)
            if module is builtins and args and self._is_harmless(args[0].partition(".")[0]):
                return self._import(original, args, kwargs)
            self._join()
            return (original if module is builtins else getattr(module, name))(*args, **kwargs)

        setattr(module, name, watched)
        self._replaced.append((module, name, original, watched))

    def _is_harmless(self, top: str) -> bool:
        return top in _HARMLESS and not self._is_shadowed(top)

    def _is_shadowed(self, top: str) -> bool:
        """A script may lie beside an `email.py` of its own."""
        added = (folder for folder in sys.path if folder not in self._path)
        ends = (".py", "/__init__.py")
        return any(os.path.isfile(os.path.join(folder, top + end)) for folder in added for end in ends)

    def _import(self, original: Any, args: Any, kwargs: Any) -> Any:
        self._is_importing = True
        try:
            return original(*args, **kwargs)
        finally:
            self._is_importing = False

    def _join(self) -> None:
        self._has_joined = True
        for module, name, original, watched in self._replaced:
            if getattr(module, name) is watched:
                setattr(module, name, original)
        before, path, sys.path = set(sys.modules), sys.path, self._path
        try:
            _join(self._environ)
        finally:
            sys.path = path
        # Python would not look for the script's own module once we have loaded one of that name.
        loaded = set(sys.modules) - before
        shadowed = set(filter(self._is_shadowed, loaded - {"cuemark"}))
        for name in loaded:
            if name.partition(".")[0] in shadowed:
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
            _JoinOnImport()
