"""Following work from a cassette into threads, pools and tasks."""

from __future__ import annotations

import operator
import threading
from functools import partial, wraps
from types import ModuleType
from typing import Any

from cuemark.clients.ownership import ownership
from cuemark.patching import Patches


def _start(start: Any, thread: threading.Thread, args: Any, kwargs: Any) -> None:
    if work := ownership.child(vars(thread).get("_target") or thread):
        run = ownership.owned(work, thread.run)

        def run_once() -> None:
            try:
                run()
            finally:
                vars(thread).pop("run", None)
                work.rest()

        vars(thread)["run"] = run_once
    start(*args, **kwargs)


def _submit(submit: Any, pool: object, args: Any, kwargs: Any) -> Any:
    if not args or not (work := ownership.child(args[0])):
        return submit(*args, **kwargs)
    with ownership.being(None):
        future = submit(ownership.owned(work, args[0]), *args[1:], **kwargs)
        if hasattr(future, "add_done_callback"):
            future.add_done_callback(lambda _: work.rest())
    return future


def _map(original: Any, pool: object, args: Any, kwargs: Any) -> Any:
    """Each item is a job of its own."""
    if len(args) < 2 or not (work := ownership.child(args[0])):
        return original(*args, **kwargs)
    function, is_starred = args[0], original.__name__.startswith("star")

    def job(item: Any) -> Any:
        run = ownership.owned(work.child(function), function)
        return (run, *item) if is_starred else partial(run, item)

    with ownership.being(None):
        return original(operator.call, map(job, args[1]), *args[2:], **kwargs)


def _add_done_callback(add: Any, future: object, args: Any, kwargs: Any) -> Any:
    if not args or not (work := ownership.child(args[0])):
        return add(*args, **kwargs)

    def run(done: object) -> None:
        with ownership.being(work):
            args[0](done)
        work.rest()

    return add(run)


def _as_completed(original: Any, module: object, args: Any, kwargs: Any) -> Any:
    """asyncio starts them in the order of a set, which differs from run to run."""
    import asyncio

    if (
        args
        and ownership.owner().is_cassette
        and not (asyncio.isfuture(args[0]) or asyncio.iscoroutine(args[0]))
    ):
        args = ([asyncio.ensure_future(one) for one in dict.fromkeys(args[0])], *args[1:])
    return original(*args, **kwargs)


def _create_task(create: Any, loop: object, args: Any, kwargs: Any) -> Any:
    work = ownership.child(args[0]) if args else None
    task = create(*args, **kwargs)
    if work:
        ownership.tasks[task] = work
    return task


def _start_soon(start: Any, nursery: object, args: Any, kwargs: Any) -> Any:
    if not args or not callable(args[0]) or not (work := ownership.child(args[0])):
        return start(*args, **kwargs)

    @wraps(args[0])
    async def run(*given: Any) -> Any:
        ownership.become(work)
        return await args[0](*given)

    return start(run, *args[1:], **kwargs)


def _without_a_cassette(init: Any, pool: object, args: Any, kwargs: Any) -> None:
    """A pool's threads serve whoever gives it a job."""
    with ownership.being(None):
        init(*args, **kwargs)


def install_threads(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Thread, "start", _start)


def install_executor(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPoolExecutor, "submit", _submit)
    patches.wrap(module._base.Future, "add_done_callback", _add_done_callback)


def install_thread_pool(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPool, "__init__", _without_a_cassette)
    patches.wrap(module.ThreadPool, "apply_async", _submit)
    for name in ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        patches.wrap(module.ThreadPool, name, _map)


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseEventLoop, "create_task", _create_task)
    patches.wrap(module, "as_completed", _as_completed)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Loop, "create_task", _create_task)


def install_trio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Nursery, "start_soon", _start_soon)
