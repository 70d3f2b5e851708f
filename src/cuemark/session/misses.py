"""What a session says when it has no answer. A plain replay does not load it."""

from __future__ import annotations

import sys
import threading
from typing import NoReturn

from cuemark import real_clock
from cuemark.errors import CassetteMiss, CassetteMissInWorker
from cuemark.llm.calls import Call
from cuemark.matching.misses import causes
from cuemark.matching.misses.explain import explain, shown_path
from cuemark.matching.query import Query
from cuemark.matching.sources.accepting import Counterparts
from cuemark.session import grpc_misses
from cuemark.session.state import SessionState
from cuemark.wire import text

_ABANDONED_S = 1


def _of_hypothesis() -> list[str]:
    """The plugin fixes the examples of a marked `@given` test. Any other must do so itself."""
    hypothesis = sys.modules.get("hypothesis")
    if hypothesis and hypothesis.currently_in_test_context() and not hypothesis.settings().derandomize:
        return ["Hypothesis draws other examples on each run. Add @settings(derandomize=True), then record."]
    return []


def unmatched(session: SessionState, query: Query) -> CassetteMiss:
    key, command = query.keyed.key, session.command
    notes = [script.tally for script in session.scripts()]
    if of_a_stream := grpc_misses.explain(query, command, is_open=session.is_open):
        return session.miss("\n".join([of_a_stream, *notes]), key, call=query.call)
    if not session.is_open:
        return session.miss(
            f"A thread, task or child that was started in {shown_path(session.path)} called "
            f"{text.one_line(query.keyed.endpoint.plain)} after that cassette had closed.\n"
            "Wait for it in the test. If it serves several tests, start it in a fixture of wider scope.",
            key,
            call=query.call,
        )
    query.remarks += notes + _of_hypothesis()
    counterpart = query.counterpart or Counterparts().choose(query)
    first, details = explain(query, counterpart.candidate, session.root or session.path.parent)
    cause = causes.of(query, counterpart, details, session.calls)
    cause["can_accept"] |= bool(query.recordings.former(key))  # a renamed test copies its old answers
    accept = f"To keep the recorded answer, with no API key: {command('accept')}" * cause["can_accept"]
    record = f"If that is intended: {command('missing')}"
    lines = [first, *cause["lines"], causes.bill([cause]), accept, record]
    miss = session.miss("\n".join(filter(None, lines)), key, call=query.call)
    miss.cause = {**cause, "lines": list(map(session.scrub, cause["lines"]))}
    return miss


def overrun(session: SessionState, call: Call) -> NoReturn:
    """The app reads on where it had stopped when recording."""
    __tracebackhide__ = True
    where = shown_path(session.path)
    if call.context.sender and threading.current_thread() is not threading.main_thread():
        # The test may have ended without waiting for this thread, and may be about to do so again.
        until = real_clock.now() + _ABANDONED_S + (call.response.end_ms or 0) / 1000
        while session.is_open and real_clock.now() < until:
            real_clock.pause(0.005)
        if not session.is_open:
            raise CassetteMissInWorker(f"{where} closed during this call.", path=session.path)
    raise session.miss(
        f"The app read further into {call.request.method} {text.one_line(call.endpoint.plain)} "
        f"than it did when recording: {where} holds only the first "
        f"{len(call.response.chunks)} frame(s).\n"
        f"If that is intended: {session.command('all')}",
        call.key,
        call=call,
    )
