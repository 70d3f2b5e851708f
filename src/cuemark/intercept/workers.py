"""Following work from a cassette into threads, pools, tasks and queues."""

from __future__ import annotations

import operator
import threading
from functools import partial, partialmethod, wraps
from types import ModuleType
from typing import Any

from cuemark.engine.decisions import THE_TEST
from cuemark.intercept import ownership
from cuemark.intercept.ownership import Work
from cuemark.patching import Patches

_ITEMS = "cuemark_work_by_item"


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

    if args and ownership.cassette() and not (asyncio.isfuture(args[0]) or asyncio.iscoroutine(args[0])):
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


def _put(put: Any, queue: object, args: Any, kwargs: Any) -> Any:
    """A worker that outlives its test takes jobs from a queue, and each job has its own cassette."""
    if args and args[0] is not None and (work := ownership.child(queue)) and work.session:
        vars(queue).setdefault(_ITEMS, {}).setdefault(id(args[0]), []).append(work)
    return put(*args, **kwargs)


def _may_take_on(own: Work | None, work: Work) -> bool:
    if own is None:
        return threading.current_thread() is not threading.main_thread()
    is_free = own.session is None or own.session is work.session or not own.session.is_open
    return is_free and own.caller is not THE_TEST


def _get(get: Any, queue: object, args: Any, kwargs: Any) -> Any:
    item, by_item = get(*args, **kwargs), vars(queue).get(_ITEMS, {})
    if waiting := by_item.get(id(item)):
        work, own = waiting.pop(0), ownership.work()
        if not waiting:
            del by_item[id(item)]
        if _may_take_on(own, work):
            if own:
                own.rest()
            ownership.become(work)
    return item


def _simple_queue(kind: Any) -> Any:
    """A subclass whose jobs are followed, since the class itself cannot be patched."""

    class SimpleQueue(kind):  # type: ignore[misc]
        def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
            _put(super().put, self, (item,), {})

        def get(self, block: bool = True, timeout: float | None = None) -> Any:
            return _get(super().get, self, (block, timeout), {})

        put_nowait = put
        get_nowait = partialmethod(get, False)

    return SimpleQueue


def install_threads(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Thread, "start", _start)


def install_executor(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPoolExecutor, "submit", _submit)
    patches.wrap(module._base.Future, "add_done_callback", _add_done_callback)


def install_thread_pool(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPool, "apply_async", _submit)
    for name in ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        patches.wrap(module.ThreadPool, name, _map)


def _follow_queues(module: ModuleType, patches: Patches) -> None:
    """Each kind of queue has its own two. A `LifoQueue` is left out, since it pools connections."""
    for kind in (module.Queue, module.PriorityQueue):
        patches.wrap(kind, "_put", _put)
        patches.wrap(kind, "_get", _get)


def install_queue(module: ModuleType, patches: Patches) -> None:
    _follow_queues(module, patches)
    followed = _simple_queue(module.SimpleQueue)
    patches.wrap(module, "SimpleQueue", lambda *_: followed())


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseEventLoop, "create_task", _create_task)
    patches.wrap(module, "as_completed", _as_completed)
    _follow_queues(module, patches)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Loop, "create_task", _create_task)


def install_trio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Nursery, "start_soon", _start_soon)
