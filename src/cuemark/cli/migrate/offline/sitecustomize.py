"""Runs first in every Python process of a suite that is being moved, which may lack cuemark.

An audit hook, which no library can undo, keeps Python's sockets on this machine and cassettes as they
are. Native clients and other programs get a proxy that refuses them. It is set below `os.environ`,
so Python's clients do not see it and send vcrpy the requests that they always do.

A child of pytest also logs the files and variables that it reads, for the test that is running.
"""

from __future__ import annotations

import errno
import ipaddress
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from os import getcwd  # before blockbuster, which would fail the suite for our calls on its event loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("CUEMARK_OFFLINE_")}
_HERE = os.path.dirname(__file__)
_WRITING = os.O_WRONLY | os.O_RDWR
_REFUSAL = "cuemark migrate runs the suite offline"
_LOG = "CUEMARK_OFFLINE_LOG"  # a file that is named after the id of pytest's process


def _is_local(host: Any) -> bool:
    name = (host.decode() if isinstance(host, bytes) else host or "localhost").lower()
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name in ("localhost", socket.gethostname().lower())
    return address.is_loopback or address.is_unspecified


def _is_cassette(given: Any) -> bool:
    if isinstance(given, int):
        return False
    path = os.path.normpath(os.path.join(getcwd(), os.fsdecode(given)))
    project = _SETTINGS["CUEMARK_OFFLINE_PROJECT"]
    if not path.startswith(project + os.sep) or "__pycache__" in path or not os.path.isfile(path):
        return False
    if os.stat(path).st_mtime > float(_SETTINGS["CUEMARK_OFFLINE_SINCE"]):  # the suite's own scratch file
        return False
    with open(path, "rb") as file:
        start = file.read(60)
    return b"interactions" in start or "cassettes" in path[len(project) :].split(os.sep)


def _refuse(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        is_ip = arguments[0].family in (socket.AF_INET, socket.AF_INET6)
        if is_ip and arguments[1] and not _is_local(arguments[1][0]):
            raise OSError(errno.ENETUNREACH, _REFUSAL)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        if not _is_local(arguments[0]):
            raise socket.gaierror(socket.EAI_NONAME, _REFUSAL)
    elif event in ("os.remove", "os.rename", "os.truncate") or (event == "open" and arguments[2] & _WRITING):
        for path in arguments[: 2 if event == "os.rename" else 1]:
            if _is_cassette(path):
                raise PermissionError(errno.EACCES, "cuemark migrate keeps old cassettes as they are", path)


def _is_child() -> bool:
    return _LOG in _SETTINGS and os.path.basename(_SETTINGS[_LOG]) != f"{os.getpid()}.children"


def _log(kind: str, name: str) -> None:
    with suppress(OSError), open(_SETTINGS[_LOG], "a") as log:  # a child may outlive the run
        log.write(json.dumps([kind, name]) + "\n")


def _is_in_vcrpy() -> bool:
    frame: Any = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("vcr.cassette", "_load"):
        frame = frame.f_back
    return frame is not None


def _watch_files(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "cuemark.migrate.children":
        _SETTINGS[_LOG] = os.environ[_LOG] = arguments[0]
    elif event == "open" and not isinstance(arguments[0], int) and _is_child():
        path = os.fsdecode(arguments[0])
        if path != _SETTINGS[_LOG] and not path.endswith((".py", ".pyc")) and os.path.isfile(path):
            _log("cassette" if _is_in_vcrpy() else "file", os.path.normpath(os.path.join(getcwd(), path)))


def _watch_variables() -> None:
    """Going through all variables is not asking for one. Such names are told by their identity."""
    environ: Any = type(os.environ)
    names, value = environ.__iter__, environ.__getitem__
    listed: dict[str, str] = {}

    def asked(self: object, name: Any) -> Any:
        is_asked = isinstance(name, str) and listed.get(name) is not name
        if is_asked and ("KEY" in name or "TOKEN" in name) and _is_child():
            _log("variable", name)
        return value(self, name)

    environ.__iter__ = lambda self: (listed.setdefault(name, name) for name in names(self))
    environ.__getitem__ = asked


def _divert_other_clients() -> None:
    proxy = _SETTINGS["CUEMARK_OFFLINE_PROXY"]
    variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy)
    variables["no_proxy"] = "localhost,127.0.0.1,::1"
    variables.update({name.upper(): value for name, value in variables.items()}, NODE_USE_ENV_PROXY="1")
    for name, value in variables.items():
        if os.environ.get(name, value) == value:
            os.environ.pop(name, None)
            os.putenv(name, value)
    start = subprocess.Popen.__init__

    def init(*args: Any, **kwargs: Any) -> None:
        given = os.environ if kwargs.get("env") is None else kwargs["env"]
        path = os.pathsep.join(filter(None, [_HERE, given.get("PYTHONPATH")]))
        kwargs["env"] = {**variables, **given, **_SETTINGS}
        if _HERE not in given.get("PYTHONPATH", ""):
            kwargs["env"]["PYTHONPATH"] = path
        start(*args, **kwargs)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def _run_the_next() -> None:
    """The `sitecustomize` that this one hides."""
    sys.path[:] = [path for path in sys.path if path != _HERE]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = own
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    if _SETTINGS:
        sys.addaudithook(_refuse)
        sys.addaudithook(_watch_files)
        _watch_variables()
        _divert_other_clients()
    _run_the_next()
