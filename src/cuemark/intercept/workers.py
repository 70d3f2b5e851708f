"""Following work from a cassette into threads, pools, tasks and queues, and into the app's own servers."""

from __future__ import annotations

import socket
import threading
from functools import partial, wraps
from types import ModuleType
from typing import Any

from cuemark.engine import own_servers
from cuemark.engine.decisions import THE_TEST, Caller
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
    future = ownership.unowned(partial(submit, ownership.owned(work, args[0]), *args[1:], **kwargs))
    if hasattr(future, "add_done_callback"):
        future.add_done_callback(lambda _: work.rest())
    return future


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
    if args and (work := ownership.child(queue)) and work.session:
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


def _bind(bind: Any, listener: socket.socket, args: Any, kwargs: Any) -> None:
    bind(*args, **kwargs)
    if ownership.innermost():
        own_servers.started(listener)


def _accept(accept: Any, listener: socket.socket, args: Any, kwargs: Any) -> Any:
    accepted, own = accept(*args, **kwargs), ownership.work()
    is_servers = own is None or (own.session is not None and own.caller is not THE_TEST)
    if is_servers and isinstance(address := listener.getsockname(), tuple):
        ownership.become(Work(None, Caller(serves=address[1])))  # it serves whichever test is running
    return accepted


def install_threads(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Thread, "start", _start)


def install_executor(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPoolExecutor, "submit", _submit)


def install_thread_pool(module: ModuleType, patches: Patches) -> None:
    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        patches.wrap(module.ThreadPool, name, _submit)


def install_queue(module: ModuleType, patches: Patches) -> None:
    """Each kind of queue has its own two. A `LifoQueue` is left out, since it pools connections."""
    for kind in (module.Queue, module.PriorityQueue):
        patches.wrap(kind, "_put", _put)
        patches.wrap(kind, "_get", _get)


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseEventLoop, "create_task", _create_task)
    install_queue(module, patches)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Loop, "create_task", _create_task)


def install_trio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Nursery, "start_soon", _start_soon)


def install_servers(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.socket, "bind", _bind)
    patches.wrap(module.socket, "accept", _accept)
