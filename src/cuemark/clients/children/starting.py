"""Patches on each way in which Python starts a program. The rest of this package is imported on first use."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from cuemark import realtime
from cuemark.clients.children import forks
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import c_environment
from cuemark.patching import Patches

_PIPE = -1
_POPEN_ARGUMENTS = (
    *("args", "bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds", "shell"),
    *("cwd", "env", "universal_newlines", "startupinfo", "creationflags", "restore_signals"),
    *("start_new_session", "pass_fds"),
)
_POPEN = SimpleNamespace(__qualname__="Popen")  # cassettes name a child's calls after what started it


class _Prepared(dict[str, str]):
    """An environment that has our changes."""


def _with_our_ca(command: Any) -> tuple[Any, list[str]]:
    """`curl --cacert FILE` ignores our variables, so it gets a copy with our CA. Also returns FILE."""
    if not isinstance(command, list | tuple) or "--cacert" not in command[:-1]:
        return command, []
    from cuemark.clients.proxy import authority

    at = command.index("--cacert") + 1
    is_curl = os.path.basename(os.fsdecode(command[0])) in ("curl", "curl.exe")
    if not is_curl or not os.path.isfile(command[at]):
        return command, []
    own = os.path.abspath(command[at])
    return [*command[:at], authority.bundle(own), *command[at + 1 :]], [own]


class _Launch:
    """One start of a program. Making it is quick, and the methods may read and write files."""

    def __init__(self, starter: object, env: Mapping[Any, Any] | None, *, is_worker: bool = False) -> None:
        self._work, self._is_worker = ownership.child(starter), is_worker
        if env is None:
            self._given = c_environment.inherited()
        else:
            name_of = str.upper if os.name == "nt" else str
            self._given = {name_of(os.fsdecode(name)): os.fsdecode(value) for name, value in env.items()}

    def changes(self, *roots: str) -> c_environment.Changes:
        from cuemark.clients.children import admitting

        return admitting.changes_for(self._given, self._work, roots, self._is_worker)

    def environment(self, *roots: str) -> _Prepared:
        changed = {**self._given, **self.changes(*roots)}
        return _Prepared({name: value for name, value in changed.items() if value is not None})

    def arguments(self, command: Any, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The command, and the other arguments of `Popen`."""
        command, roots = _with_our_ca(command)
        if given.get("env") is None and (own := given.get("preexec_fn")):  # which may set variables too
            changes = {**c_environment.as_the_user_has_them(), **self.changes(*roots)}
            return command, {**given, "preexec_fn": partial(_before_exec, changes, own)}
        return command, {**given, "env": self.environment(*roots)}


def _before_exec(changes: c_environment.Changes, own: Callable[[], object]) -> None:
    c_environment.put(changes)
    own()


@contextmanager
def _hiding_the_environment() -> Iterator[None]:
    """pytest prints the arguments of each frame, and without us `env` would be None."""
    __tracebackhide__ = True
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise


def _is_for_python_itself() -> bool:
    """`platform` and `ctypes.util` ask programs about the machine, as for an SDK's first request.

    The first child to be followed costs about 0.1 s, for the CA, the link and their imports. None of that
    can wait for its first call, since Node and others read the CA's file as they start.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    callers = (name for name in modules if not name.startswith(("cuemark.", "wrapt.", "subprocess")))
    return next(callers, "") in ("platform", "ctypes.util")


def _popen(init: Any, process: Any, args: Any, kwargs: Any) -> None:
    __tracebackhide__ = True
    if not forks.is_followed() or len(args) > len(_POPEN_ARGUMENTS) or _is_for_python_itself():
        return init(*args, **kwargs)  # type: ignore[no-any-return]
    with _hiding_the_environment():
        _start_popen(init, process, dict(zip(_POPEN_ARGUMENTS, args, strict=False), **kwargs))


def _start_popen(init: Any, process: Any, given: dict[str, Any]) -> None:
    __tracebackhide__ = True
    if "args" in given and not isinstance(given.get("env"), _Prepared):
        launch = _Launch(type(process), given.get("env"), is_worker=given.get("stdin") == _PIPE)
        command, given = launch.arguments(given["args"], given)
        given["args"] = command
    with ownership.passing():  # it may go on to `posix_spawn` or a fork
        init(**given)


async def _on_a_loop(start: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not forks.is_followed():
        return await start(*args, **kwargs)
    with _hiding_the_environment():
        return await _start_on_a_loop(start, loop, args, kwargs)


async def _start_on_a_loop(start: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    uses_popen = isinstance(loop, sys.modules["asyncio"].BaseEventLoop)
    is_worker = kwargs.get("stdin", _PIPE) == _PIPE
    launch = _Launch(_POPEN if uses_popen else loop, kwargs.get("env"), is_worker=is_worker)
    command, kwargs = await realtime.in_thread(partial(launch.arguments, args[1:], kwargs))
    if not uses_popen and kwargs.get("env"):
        kwargs["env"] = dict(kwargs["env"])  # uvloop takes no subclass
    return await start(*args[:1], *command, **kwargs)


def _with_env_last(start: Any, module: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    count = 3 if start.__name__ == "spawnve" else 2  # of the arguments before it
    if not forks.is_followed() or len(args) < count:
        return start(*args, **kwargs)
    given = args[count] if len(args) > count else kwargs.pop("env", None)
    with _hiding_the_environment():
        return start(*args[:count], _Launch(start, given).environment(), **kwargs)


def _inheriting(start: Any, module: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not forks.is_followed():
        return start(*args, **kwargs)
    with c_environment.changed({**c_environment.as_the_user_has_them(), **_Launch(_POPEN, None).changes()}):
        return start(*args, **kwargs)


def install_os(module: ModuleType, patches: Patches) -> None:
    is_posix = module.name == "posix"  # where `spawnv` and `spawnve` fork
    for name in ("execve", "posix_spawn", "posix_spawnp") if is_posix else ("execve", "spawnve"):
        patches.wrap(module, name, _with_env_last)
    for name in ("execv", "system") if is_posix else ("execv", "system", "spawnv"):
        patches.wrap(module, name, _inheriting)
    for name in ("fork", "forkpty") if is_posix else ():
        patches.wrap(module, name, forks.fork)


def install_subprocess(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Popen, "__init__", _popen)


def _install_loop(loop: type, patches: Patches) -> None:
    patches.wrap(loop, "subprocess_exec", _on_a_loop)
    patches.wrap(loop, "subprocess_shell", _on_a_loop)


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    _install_loop(module.BaseEventLoop, patches)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    _install_loop(module.Loop, patches)
