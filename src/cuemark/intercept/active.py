"""Which cassette a call belongs to.

A task or a copied context belongs to the cassette that it was started in. A plain thread inherits
no context, so it belongs to the innermost open cassette.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cuemark.engine import routing
from cuemark.engine.cassette import Cassette
from cuemark.engine.read_ahead import Classify
from cuemark.engine.recorder import Recorder
from cuemark.providers import llm_calls
from cuemark.providers.endpoints import resolve
from cuemark.wire.messages import Request

_own: ContextVar[Cassette | None] = ContextVar("cuemark.cassette", default=None)
# Set while a call that has been decided on is sent, so that a client built on another is caught once.
sending: ContextVar[bool] = ContextVar("cuemark.sending", default=False)

_lock = threading.Lock()
# Each open cassette with the one that it was opened in. Replaced, never changed, so readers need no lock.
_open: dict[Cassette, Cassette | None] = {}


def enter(cassette: Cassette) -> None:
    global _open
    with _lock:
        outer = _own.get()
        _open = {**_open, cassette: outer if outer in _open else None}
    _own.set(cassette)


def leave(cassette: Cassette) -> None:
    global _open
    with _lock:
        outer = _open.get(cassette)
        _open = {other: parent for other, parent in _open.items() if other is not cassette}
    if _own.get() is cassette:
        _own.set(outer)


def innermost() -> list[Cassette]:
    """The cassette of this context; without one, each open cassette that has no other inside it."""
    cassettes = _open
    if not cassettes or sending.get():
        return []
    if (own := _own.get()) in cassettes:
        assert own is not None
        return [own]
    inner = [cassette for cassette in cassettes if cassette not in cassettes.values()]
    # One opened in a worker thread has no parent, yet it is inside the test's own.
    return [cassette for cassette in inner if not cassette.is_test] or inner[-1:]


def current() -> Cassette | None:
    """The cassette for a call made here and now."""
    found = innermost()
    if len(found) > 1:
        message = (
            f"A thread made a call while {len(found)} cassettes were open side by side, and it could belong "
            "to any. Start the thread with `contextvars.copy_context().run`, or open the cassette inside it."
        )
        raise [cassette.miss(message) for cassette in found][-1]
    return found[0] if found else None


@contextmanager
def going_live(recorder: Recorder | None, classify: Classify) -> Iterator[None]:
    """Around the sending of a call that has been decided on. A failure ends its recording."""
    token = sending.set(True)
    try:
        yield
    except BaseException as error:
        if recorder:
            recorder.end(classify(error))
        raise
    finally:
        sending.reset(token)


def has_no_interest(cassette: Cassette, request: Request) -> bool:
    """Whether a call will pass whatever its body holds, so that a streamed body can be left unread."""
    endpoint = resolve(request.url, cassette.options.providers)
    choice = routing.chosen(endpoint.host, endpoint.port, cassette.options)
    return choice == "pass" or (
        not choice and endpoint.loopback and not llm_calls.may_be_llm_call(request, endpoint)
    )
