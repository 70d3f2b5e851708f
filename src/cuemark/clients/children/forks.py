"""Patches on forks, `multiprocessing` and process pools, whose children get a ticket and no environment."""

from __future__ import annotations

import operator
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import takewhile
from types import ModuleType
from typing import Any

from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import c_environment, forward
from cuemark.patching import Patches

_ON_ARRIVAL = "_cuemark"
_HAS_TICKETS = "_cuemark_tickets"  # on a pool whose workers have been given one


def is_followed() -> bool:
    return ownership.owner().is_cassette


def _has_threads_of_the_app() -> bool:
    """One of ours gets a dummy's name once it has asked `threading` who it is."""
    return not all(thread.name.startswith(("cuemark-", "Dummy-")) for thread in threading.enumerate()[1:])


def fork(original: Any, module: object, args: Any, kwargs: Any) -> Any:
    ticket = None
    if is_followed():
        from cuemark.clients.children import admitting, join

        ticket = admitting.ticket(original)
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
    if not is_followed():
        with c_environment.changed(changes) if changes else nullcontext():
            return start()  # type: ignore[no-any-return]
    from cuemark.clients.children import admitting, join

    state = vars(process)
    is_worker = any(map(_brings_jobs, state.get("_args", ())))
    ticket = admitting.ticket(state.get("_target") or process, is_worker=is_worker)
    process.__dict__ = {_ON_ARRIVAL: join.OnArrival(ticket), **state}
    # It imports the main module before it reads the ticket. A fork server would keep the placeholders.
    if method == "spawn":
        changes = {**changes, **(ticket.keys or {})}
    with admitting.forking_with(ticket), c_environment.changed(changes):
        start()


def _workers(pool: object) -> Iterator[object]:
    """The processes in its attributes. No pool has a public name for them."""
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
    if is_followed() or is_live or any(_ON_ARRIVAL in vars(worker) for worker in _workers(pool)):
        vars(pool)[_HAS_TICKETS] = True
    return _HAS_TICKETS in vars(pool)


def _job(function: Any) -> Any:
    from cuemark.clients.children import admitting, join

    return join.Job(admitting.ticket(function), function)


def _submit(submit: Any, pool: object, args: Any, kwargs: Any) -> Any:
    if args and _needs_a_ticket(pool):
        args = (_job(args[0]), *args[1:])
    elif "func" in kwargs and _needs_a_ticket(pool):
        kwargs["func"] = _job(kwargs["func"])
    return submit(*args, **kwargs)


def _submit_to_executor(submit: Any, executor: object, args: Any, kwargs: Any) -> Any:
    """One that holds processes, or queues to them, sends its jobs there."""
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
