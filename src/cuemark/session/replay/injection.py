"""Which call gets each injected fault.

A faulted call never uses up its recording: a refusal comes before the look-up, and after any other
fault the good answer is held for the next call with the same key. So the retry is not recorded either.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from cuemark.llm import llm_calls
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER
from cuemark.llm.keys import keys, volatile
from cuemark.matching.keying import Keyed, Keying
from cuemark.matching.lock import CassetteLock
from cuemark.session.replay.faults import Fault
from cuemark.wire.messages import Response
from cuemark.wire.protocols import grpc, websocket

Overrun = Callable[[], NoReturn]

# By whether the call has an answer yet. Before that, it is the handshake.
_ON_SOCKETS = {False: ("refusal", "unreachable"), True: ("disconnect", "stall", "stream_error", "truncate")}


@dataclass(eq=False)
class Pending:
    fault: Fault
    passed: int = 0  # calls that it let through
    fired: int = 0

    def suits(self, call: Call) -> bool:
        fault, request, endpoint = self.fault, call.request, call.endpoint
        if self.fired == fault.times:
            return False
        if fault.needs_stream and not (grpc.is_stream(request) or keys.is_streamed(endpoint, request.json)):
            return False
        if request.method == websocket.METHOD and fault.kind not in _ON_SOCKETS[bool(call.status)]:
            return False
        if fault.when:
            return bool(fault.when(call))
        return endpoint.api is not OTHER or llm_calls.is_llm_call(request, endpoint, request.json)


@dataclass(eq=False)
class _HeldFault:
    call: Call
    response: Response
    overrun: Overrun
    was_delivered: Callable[[], bool]
    keyed: Keyed | None = None  # made on first need, when the session's lock is held


class Injection:
    def __init__(self, keying: Keying, lock: CassetteLock) -> None:
        self._keying, self._lock = keying, lock
        self._pending: list[Pending] = []
        self._held: list[_HeldFault] = []
        self._problems: list[str] = []

    def add(self, fault: Fault) -> None:
        if not isinstance(fault, Fault):
            advice = f"Call it: {fault.__name__}()." if hasattr(fault, "__name__") else "See cuemark.faults."
            raise TypeError(f"inject() takes a fault, not a {type(fault).__name__}. {advice}")
        self._pending = [*(p for p in self._pending if p.fired != p.fault.times), Pending(fault)]

    def _is_for(self, pending: Pending, call: Call) -> bool:
        with self._lock.released():  # for the test's `when`
            suits = pending.suits(call)
        return suits and pending.fired != pending.fault.times

    def claim(self, call: Call) -> Pending | None:
        """The first fault that is due. Every fault counts its `skip` from when it was injected."""
        claimed = None
        for pending in self._pending:
            if (claimed is None or pending.passed < pending.fault.skip) and self._is_for(pending, call):
                if pending.passed < pending.fault.skip:
                    pending.passed += 1
                elif claimed is None:
                    claimed = pending
                    pending.fired += 1
        return claimed

    def hold(self, call: Call, good: Response, overrun: Overrun, was_delivered: Callable[[], bool]) -> None:
        self._held.append(_HeldFault(call, good, overrun, was_delivered))

    def answer_again(self, call: Call) -> Overrun | None:
        """Give `call` the good answer of a faulted call like it. None if there is no such call."""
        self._held = [held for held in self._held if not held.was_delivered()]
        if not self._held:
            return None
        keyed = self._keying.sent(call)
        for held in self._held:
            if held.keyed is None:
                held.keyed = self._keying.sent(held.call)
            if held.keyed.key == keyed.key:
                self._held.remove(held)
                call.response = volatile.echo(
                    held.response, held.keyed.volatile_values, keyed.volatile_values
                )
                call.key, call.replayed, call.recorded_at = keyed.key, True, held.call.recorded_at
                call.scripted = held.call.scripted
                return held.overrun
        return None

    def misfired(self, fault: Fault, reason: str) -> None:
        self._problems.append(f"The injected fault {fault!r} could not happen: {reason}.")

    def problems(self) -> list[str]:
        """Why the test has not proved what it claims. Each is told once."""
        found, self._problems = self._problems, []
        for pending in self._pending:
            fault = pending.fault
            if not pending.fired:
                wanted = "call that `when` accepts" if fault.when else "LLM call"
                kind = f"streamed {wanted}" if fault.needs_stream else wanted
                later = f" beyond the {pending.passed} that it skipped" if pending.passed else ""
                found.append(
                    f"The injected fault {fault!r} never happened: no {kind} was left for it{later}."
                )
            elif pending.fired < (fault.times or 0):
                found.append(
                    f"The injected fault {fault!r} happened only {pending.fired} time(s). "
                    "To fail every call, however many, give times=None."
                )
        self._pending = []
        return found
