"""Patches on each way in which Python starts a process. The rest of this package is imported on first use."""

from __future__ import annotations

import operator
import os
import threading
import warnings
from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

from cuemark.intercept import ownership
from cuemark.patching import Patches

_PIPE = -1
# `platform` and `ctypes.util` run these, for an SDK's first request and for importing trio.
_ABOUT_THE_MACHINE = (["uname", "-p"], ["file", "-b"], ["/sbin/ldconfig", "-p"])
_POPEN_ARGUMENTS = (
    *("args", "bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds", "shell"),
    *("cwd", "env", "universal_newlines", "startupinfo", "creationflags", "restore_signals"),
    *("start_new_session", "pass_fds"),
)


def _is_followed() -> bool:
    return not ownership.sending.get() and bool(ownership.cassette() or ownership.for_later_tests.get())


def _environment(given: Mapping[Any, Any] | None, name: object, **more: Any) -> dict[str, str]:
    from cuemark.children import admitting

    own = os.environ if given is None else {os.fsdecode(n): os.fsdecode(v) for n, v in given.items()}
    return admitting.environment_for(own, name, **more)


def _with_our_ca(command: Any) -> tuple[Any, list[str]]:
    """`curl --cacert FILE` ignores our variables, so it gets a copy with our CA. Also returns FILE."""
    if not isinstance(command, list | tuple) or "--cacert" not in command[:-1]:
        return command, []
    from cuemark.proxy import authority

    at = command.index("--cacert") + 1
    if not os.fsdecode(command[0]).removesuffix(".exe").endswith("curl") or not os.path.isfile(command[at]):
        return command, []
    own = os.path.abspath(command[at])
    return [*command[:at], authority.bundle(own), *command[at + 1 :]], [own]


def _asks_about_the_machine(command: object) -> bool:
    """The first child to be followed costs about 0.1 s, for the CA, the link and their imports.

    None of that can wait for its first call, since Node and others read the CA's file as they start.
    """
    return isinstance(command, list) and command[:2] in _ABOUT_THE_MACHINE


def _popen(init: Any, process: Any, args: Any, kwargs: Any) -> None:
    __tracebackhide__ = True
    if not _is_followed() or _asks_about_the_machine(args[0] if args else kwargs.get("args")):
        return init(*args, **kwargs)  # type: ignore[no-any-return]
    kwargs |= dict(zip(_POPEN_ARGUMENTS, args, strict=False))
    command, roots = _with_our_ca(kwargs.get("args"))
    env = _environment(kwargs.get("env"), type(process), roots=roots, is_worker=kwargs.get("stdin") == _PIPE)
    with ownership.passing():  # it may go on to `posix_spawn`
        init(**kwargs | {"args": command, "env": env})
    for session in ownership.innermost():
        session.senders.children.append(process)


def _uvloop_process(start: Any, loop: object, args: Any, kwargs: Any) -> Any:
    if _is_followed():
        kwargs["env"] = _environment(kwargs.get("env"), loop, is_worker=kwargs.get("stdin", _PIPE) == _PIPE)
    return start(*args, **kwargs)


def _with_env_third(start: Any, module: object, args: Any, kwargs: Any) -> Any:
    if not _is_followed() or len(args) < 2:
        return start(*args, **kwargs)
    given = args[2] if len(args) > 2 else kwargs.pop("env", None)
    return start(*args[:2], _environment(given, start), **kwargs)


def _execv(execv: Any, module: object, args: Any, kwargs: Any) -> Any:
    return os.execve(args[0], args[1], os.environ) if _is_followed() else execv(*args, **kwargs)


def _system(system: Any, module: object, args: Any, kwargs: Any) -> Any:
    if not _is_followed() or not args:
        return system(*args, **kwargs)
    import subprocess

    # `os.system` cannot be interrupted, so the test could not be ended after a miss.
    code = subprocess.call(os.fsdecode(args[0]), shell=True, close_fds=False)
    return code << 8 if code >= 0 else -code


def _fork(fork: Any, module: object, args: Any, kwargs: Any) -> Any:
    if not _is_followed():
        return fork()
    from cuemark.children import admitting

    ticket = admitting.ticket(fork)
    with warnings.catch_warnings():
        # Python warns of a fork beside threads. Ours hold no lock that the child uses.
        if all(thread.name.startswith("cuemark-") for thread in threading.enumerate()[1:]):
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        result = fork()
    if not (result[0] if isinstance(result, tuple) else result):
        ownership.forget_all()
        ticket.use()
    return result


def _start_process(start: Any, process: Any, args: Any, kwargs: Any) -> None:
    """A spawned process gets a pickle and no environment of its own. The ticket goes first in that."""
    if not _is_followed():
        return start()  # type: ignore[no-any-return]
    from cuemark.children import admitting, tickets

    state = vars(process)
    is_worker = any(hasattr(one, "get_nowait") or hasattr(one, "recv") for one in state.get("_args", ()))
    ticket = admitting.ticket(state.get("_target") or process, is_worker=is_worker)
    process.__dict__ = {"_cuemark": tickets.OnArrival(ticket), **state}
    with admitting.forking_with(ticket):
        start()


def _job(function: Any) -> Any:
    from cuemark.children import admitting, tickets

    return tickets.Job(admitting.ticket(function), function)


def _is_for_a_process(pool: Any) -> bool:
    return _is_followed() and not any(kind.__name__ == "ThreadPool" for kind in type(pool).__mro__)


def _submit(submit: Any, pool: object, args: Any, kwargs: Any) -> Any:
    if args and _is_for_a_process(pool):
        args = (_job(args[0]), *args[1:])
    elif "func" in kwargs and _is_for_a_process(pool):
        kwargs["func"] = _job(kwargs["func"])
    return submit(*args, **kwargs)


def _map(original: Any, pool: object, args: Any, kwargs: Any) -> Any:
    """Each item is a job of its own. A pool reads the items on another thread."""
    kwargs |= dict(zip(("func", "iterable", "chunksize", "callback", "error_callback"), args, strict=False))
    if not _is_for_a_process(pool) or not kwargs.keys() >= {"func", "iterable"}:
        return original(**kwargs)
    job, is_starred = _job(kwargs.pop("func")), original.__name__.startswith("star")
    items = ((job.numbered(at), item) for at, item in enumerate(kwargs.pop("iterable")))
    return original(
        operator.call, ((one, *item) if is_starred else partial(one, item) for one, item in items), **kwargs
    )


def install_os(module: ModuleType, patches: Patches) -> None:
    if module.name == "posix":
        for name in ("posix_spawn", "posix_spawnp", "execve"):
            patches.wrap(module, name, _with_env_third)
        patches.wrap(module, "execv", _execv)
        patches.wrap(module, "system", _system)
        patches.wrap(module, "fork", _fork)
        patches.wrap(module, "forkpty", _fork)


def install_subprocess(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Popen, "__init__", _popen)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Loop, "subprocess_exec", _uvloop_process)
    patches.wrap(module.Loop, "subprocess_shell", _uvloop_process)


def install_process(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseProcess, "start", _start_process)


def install_executor(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ProcessPoolExecutor, "submit", _submit)


def install_pool(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Pool, "apply_async", _submit)
    for name in ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        patches.wrap(module.Pool, name, _map)
