"""Patches on each way in which Python starts a process. The rest of this package is imported on first use.

A program gets our variables in its environment. A fork, a `multiprocessing` child and a pool's job get a
ticket in their place.
"""

from __future__ import annotations

import operator
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import takewhile
from types import ModuleType, SimpleNamespace
from typing import Any

from cuemark import waiting
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import c_environment, forward
from cuemark.patching import Patches

_PIPE = -1
_POPEN_ARGUMENTS = (
    *("args", "bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds", "shell"),
    *("cwd", "env", "universal_newlines", "startupinfo", "creationflags", "restore_signals"),
    *("start_new_session", "pass_fds"),
)
_POPEN = SimpleNamespace(__qualname__="Popen")  # cassettes name a child's calls after what started it

_ON_ARRIVAL = "_cuemark"
_HAS_TICKETS = "_cuemark_tickets"  # on a pool whose workers have been given one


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
        from cuemark.clients.children import parent

        return parent.changes_for(self._given, self._work, roots, self._is_worker)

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
    if not _is_followed() or len(args) > len(_POPEN_ARGUMENTS) or _is_for_python_itself():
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
    if not _is_followed():
        return await start(*args, **kwargs)
    with _hiding_the_environment():
        return await _start_on_a_loop(start, loop, args, kwargs)


async def _start_on_a_loop(start: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    uses_popen = isinstance(loop, sys.modules["asyncio"].BaseEventLoop)
    is_worker = kwargs.get("stdin", _PIPE) == _PIPE
    launch = _Launch(_POPEN if uses_popen else loop, kwargs.get("env"), is_worker=is_worker)
    command, kwargs = await waiting.in_thread(partial(launch.arguments, args[1:], kwargs))
    if not uses_popen and kwargs.get("env"):
        kwargs["env"] = dict(kwargs["env"])  # uvloop takes no subclass
    return await start(*args[:1], *command, **kwargs)


def _with_env_last(start: Any, module: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    count = 3 if start.__name__ == "spawnve" else 2  # of the arguments before it
    if not _is_followed() or len(args) < count:
        return start(*args, **kwargs)
    given = args[count] if len(args) > count else kwargs.pop("env", None)
    with _hiding_the_environment():
        return start(*args[:count], _Launch(start, given).environment(), **kwargs)


def _inheriting(start: Any, module: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not _is_followed():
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
        patches.wrap(module, name, _fork)


def install_subprocess(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Popen, "__init__", _popen)


def _install_loop(loop: type, patches: Patches) -> None:
    patches.wrap(loop, "subprocess_exec", _on_a_loop)
    patches.wrap(loop, "subprocess_shell", _on_a_loop)


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    _install_loop(module.BaseEventLoop, patches)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    _install_loop(module.Loop, patches)


def _is_followed() -> bool:
    """Whether a process that is started now belongs to a cassette."""
    return ownership.owner().is_cassette


def _has_threads_of_the_app() -> bool:
    """A bare thread of ours is listed as "Dummy-" once it has called `threading.current_thread`."""
    return not all(thread.name.startswith(("cuemark-", "Dummy-")) for thread in threading.enumerate()[1:])


def _fork(original: Any, module: object, args: Any, kwargs: Any) -> Any:
    ticket = None
    if _is_followed():
        from cuemark.clients.children import join, parent

        ticket = parent.new_ticket(original)
    # Python warns of a fork beside threads. Ours hold no lock that the child uses.
    is_quiet = "cuemark.clients.children.parent" in sys.modules and not _has_threads_of_the_app()
    with forward.unwatched(), warnings.catch_warnings() if is_quiet else nullcontext():
        if is_quiet:
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        result = original(*args, **kwargs)
    if ticket and not (result[0] if isinstance(result, tuple) else result):
        join.join_as_a_fork(ticket)
    return result


def _brings_jobs(argument: object) -> bool:
    """Whether it is one of `multiprocessing`'s queues, a manager's too, or the end of a pipe."""
    kinds = (kind for kind in type(argument).__mro__ if kind.__module__.startswith("multiprocessing."))
    return any("Queue" in kind.__name__ or "Connection" in kind.__name__ for kind in kinds)


def _start_process(start: Any, process: Any, args: Any, kwargs: Any) -> None:
    """A spawned process gets a pickle, and the ticket goes first in that.

    It would find our variables in its `os.environ`, and take them for the user's.
    """
    method = getattr(process, "_start_method", None) or sys.modules["multiprocessing"].get_start_method()
    changes = {} if method == "fork" else c_environment.as_the_user_has_them()
    if not _is_followed():
        with c_environment.changed(changes) if changes else nullcontext():
            return start()  # type: ignore[no-any-return]
    from cuemark.clients.children import join, parent

    state = vars(process)
    is_worker = any(map(_brings_jobs, state.get("_args", ())))
    ticket = parent.new_ticket(state.get("_target") or process, is_worker=is_worker)
    process.__dict__ = {_ON_ARRIVAL: join.OnArrival(ticket), **state}
    # It imports the main module before it reads the ticket. A fork server would keep the placeholders.
    if method == "spawn":
        changes = {**changes, **(ticket.keys or {})}
    with parent.forking_with(ticket), c_environment.changed(changes):
        start()


def _workers(pool: object) -> Iterator[object]:
    """The processes in a pool's attributes. No pool has a public name for them."""
    if not (module := sys.modules.get("multiprocessing.process")):
        return
    for held in tuple(vars(pool).values()):
        group = held.values() if isinstance(held, dict) else held if isinstance(held, list | set) else [held]
        with suppress(RuntimeError):  # another thread has changed it
            yield from takewhile(lambda one: isinstance(one, module.BaseProcess), group)


def _needs_a_ticket(pool: Any) -> bool:
    """A worker keeps its last ticket, so once it has had one, each job must say where it comes from.

    A `live` test's job must too, since a forked worker has a copy of the guard on remote models.
    """
    if any(kind.__name__ == "ThreadPool" for kind in type(pool).__mro__) or ownership.sending.get():
        return False
    is_live = any(guard.may_go_live for guard in ownership.outside)
    if _is_followed() or is_live or any(_ON_ARRIVAL in vars(worker) for worker in _workers(pool)):
        vars(pool)[_HAS_TICKETS] = True
    return _HAS_TICKETS in vars(pool)


def _job(function: Any) -> Any:
    from cuemark.clients.children import join, parent

    return join.Job(parent.new_ticket(function), function)


def _submit(submit: Any, pool: object, args: Any, kwargs: Any) -> Any:
    if args and _needs_a_ticket(pool):
        args = (_job(args[0]), *args[1:])
    elif "func" in kwargs and _needs_a_ticket(pool):
        kwargs["func"] = _job(kwargs["func"])
    return submit(*args, **kwargs)


def _submit_to_executor(submit: Any, executor: object, args: Any, kwargs: Any) -> Any:
    """An executor that holds processes, or queues to them, runs its jobs in other processes."""
    has_processes = any(map(_brings_jobs, tuple(vars(executor).values()))) or any(_workers(executor))
    if not (args and has_processes and _needs_a_ticket(executor)):
        return submit(*args, **kwargs)
    job = _job(args[0])
    with ownership.being(None):  # the threads that it starts now serve later tests too
        return submit(job, *args[1:], **kwargs)


def _map(original: Any, pool: object, args: Any, kwargs: Any) -> Any:
    """Each item is a job of its own. A pool reads the items on another thread."""
    kwargs |= dict(zip(("func", "iterable", "chunksize", "callback", "error_callback"), args, strict=False))
    if not _needs_a_ticket(pool) or not kwargs.keys() >= {"func", "iterable"}:
        return original(**kwargs)
    job, is_starred = _job(kwargs.pop("func")), original.__name__.startswith("star")
    items = ((job.numbered(at), item) for at, item in enumerate(kwargs.pop("iterable")))
    return original(
        operator.call, ((one, *item) if is_starred else partial(one, item) for one, item in items), **kwargs
    )


def install_process(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseProcess, "start", _start_process)


def install_executor(module: ModuleType, patches: Patches) -> None:
    """On every kind of executor, since loky, for one, is not built on Python's own process pool."""
    base = module.Executor

    def follow(kind: Any) -> None:
        submits = (vars(one).get("submit") for one in kind.__mro__ if one is not base)
        real = [one for one in submits if one and not getattr(one, "__isabstractmethod__", False)]
        # An override ends in the method that it overrides, and thread pools have a patch of their own.
        if real == [vars(kind).get("submit")] and kind.__module__ != "concurrent.futures.thread":
            patches.wrap(kind, "submit", _submit_to_executor)
        for below in kind.__subclasses__():
            follow(below)

    def init_subclass(kind: Any, /, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        follow(kind)

    follow(base)
    base.__init_subclass__ = classmethod(init_subclass)
    patches.on_undo(partial(delattr, base, "__init_subclass__"))


def install_pool(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Pool, "apply_async", _submit)
    for name in ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        patches.wrap(module.Pool, name, _map)
