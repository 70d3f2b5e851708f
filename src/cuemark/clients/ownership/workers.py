"""Following work from a cassette into threads, pools, tasks and queues.

A queue's worker may outlive any test. It is in the cassette that put a job into the queue from when it takes
that job until it asks for the next. Nothing is kept on the queue itself, which the app may copy or pickle.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections import deque
from dataclasses import replace
from functools import partial, wraps
from types import ModuleType
from typing import Any

from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Work
from cuemark.patching import Patches
from cuemark.session.decisions import THE_TEST

# By the `id` of a queue and then of an item, since neither need be hashable. An item may be in it many times.
_jobs: dict[int, dict[int, deque[Work | None]]] = {}
_lock = threading.RLock()  # a signal handler or a finalizer may use a queue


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
    """asyncio would start the tasks in the order of a set, which differs from run to run."""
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


def _is_for_jobs(queue: object) -> bool:
    """A `LifoQueue` pools connections."""
    return all(kind.__name__ != "LifoQueue" for kind in type(queue).__mro__)


def _note_job(queue: object, item: object) -> bool:
    """Returns whether `item` was noted. From outside any cassette, it is only if the same item is waiting."""
    job = ownership.child(queue) if item is not None and _is_for_jobs(queue) else None
    if job and job.session:
        job.is_background = True
    elif id(item) in _jobs.get(id(queue), ()):
        job = None
    else:
        return False
    with _lock:
        if id(queue) not in _jobs:
            weakref.finalize(queue, _jobs.pop, id(queue), None).atexit = False
        _jobs.setdefault(id(queue), {}).setdefault(id(item), deque()).append(job)
    return True


def _job_for(queue: object, item: object, *, is_last: bool = False) -> Work | None:
    if not (by_item := _jobs.get(id(queue))):
        return None
    with _lock:
        if not (waiting := by_item.get(id(item))):
            return None
        if len(waiting) == 1:
            del by_item[id(item)]
        return waiting.pop() if is_last else waiting.popleft()


def _put_job(put: Any, queue: object, args: Any, kwargs: Any) -> Any:
    item = args[0] if args else kwargs.get("item")
    is_noted = _note_job(queue, item)
    try:
        return put(*args, **kwargs)
    except BaseException:
        if is_noted:
            _job_for(queue, item, is_last=True)
        raise


def _wait_for_job(get: Any, queue: object, args: Any, kwargs: Any) -> Any:
    own = ownership.work()
    if own and own.session and not own.is_free and own.caller is not THE_TEST and _is_for_jobs(queue):
        ownership.become(replace(own, is_free=True))
    return get(*args, **kwargs)


def _may_take_on(own: Work | None, job: Work) -> bool:
    if own is None:
        return threading.current_thread() is not threading.main_thread()
    is_available = own.session is None or own.session is job.session or not own.session.is_open
    return is_available and own.caller is not THE_TEST


def _take_job(get: Any, queue: object, args: Any, kwargs: Any) -> Any:
    item = _wait_for_job(get, queue, args, kwargs)
    if (job := _job_for(queue, item)) and _may_take_on(own := ownership.work(), job):
        if own:
            own.rest()
        ownership.take_on(job)
    return item


def install_queue(module: ModuleType, patches: Patches) -> None:
    if module.Queue.__module__ == module.__name__:  # gevent's is written in C
        patches.wrap(module.Queue, "put", _put_job)
        patches.wrap(module.Queue, "get", _take_job)


def install_asyncio_queue(module: ModuleType, patches: Patches) -> None:
    """`put` and `get` wait, and then call the other two."""
    patches.wrap(module.Queue, "put_nowait", _put_job)
    patches.wrap(module.Queue, "get", _wait_for_job)
    patches.wrap(module.Queue, "get_nowait", _take_job)
