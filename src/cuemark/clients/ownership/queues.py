"""Following jobs through queues.

A worker may outlive any test. It is in the cassette that put a job into the queue from when it takes that
job until it asks for the next. Nothing is kept on the queue itself, which the app may copy or pickle.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from dataclasses import replace
from types import ModuleType
from typing import Any

from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Work
from cuemark.patching import Patches
from cuemark.session.decisions import THE_TEST

# By the `id` of a queue and then of an item, since neither need be hashable. An item may be in it many times.
_jobs: dict[int, dict[int, deque[Work | None]]] = {}
_lock = threading.RLock()  # a signal handler or a finalizer may use a queue


def _is_for_jobs(queue: object) -> bool:
    """A `LifoQueue` pools connections."""
    return all(kind.__name__ != "LifoQueue" for kind in type(queue).__mro__)


def _note(queue: object, item: object) -> bool:
    """Returns whether it had to. One from outside any cassette is noted only to keep equal items in line."""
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


def _put(put: Any, queue: object, args: Any, kwargs: Any) -> Any:
    item = args[0] if args else kwargs.get("item")
    is_noted = _note(queue, item)
    try:
        return put(*args, **kwargs)
    except BaseException:
        if is_noted:
            _job_for(queue, item, is_last=True)
        raise


def _ask(get: Any, queue: object, args: Any, kwargs: Any) -> Any:
    own = ownership.work()
    if own and own.session and not own.is_free and own.caller is not THE_TEST and _is_for_jobs(queue):
        ownership.become(replace(own, is_free=True))
    return get(*args, **kwargs)


def _may_take_on(own: Work | None, job: Work) -> bool:
    if own is None:
        return threading.current_thread() is not threading.main_thread()
    is_available = own.session is None or own.session is job.session or not own.session.is_open
    return is_available and own.caller is not THE_TEST


def _take(get: Any, queue: object, args: Any, kwargs: Any) -> Any:
    item = _ask(get, queue, args, kwargs)
    if (job := _job_for(queue, item)) and _may_take_on(own := ownership.work(), job):
        if own:
            own.rest()
        ownership.become(job)
    return item


def install(module: ModuleType, patches: Patches) -> None:
    if module.Queue.__module__ == module.__name__:  # gevent's is written in C
        patches.wrap(module.Queue, "put", _put)
        patches.wrap(module.Queue, "get", _take)


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    """`put` and `get` wait, and then call the other two."""
    patches.wrap(module.Queue, "put_nowait", _put)
    patches.wrap(module.Queue, "get", _ask)
    patches.wrap(module.Queue, "get_nowait", _take)
