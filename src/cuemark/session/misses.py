"""What a session says when it has no answer. A plain replay does not load it."""

from __future__ import annotations

import sys
import threading
from typing import NoReturn

from cuemark import real_clock
from cuemark.errors import CassetteMiss, CassetteMissInWorker
from cuemark.llm.calls import Call
from cuemark.matching.misses import causes
from cuemark.matching.misses.explain import explain, miss_message, nearest, no_match
from cuemark.matching.query import Query
from cuemark.matching.sources.accepting import Counterparts
from cuemark.session.state import SessionState
from cuemark.wire.protocols import grpc
from cuemark.wire.text import one_line, shown_path

_ABANDONED_S = 1


def _of_hypothesis() -> list[str]:
    """The plugin fixes the examples of a marked `@given` test. Any other must do so itself."""
    hypothesis = sys.modules.get("hypothesis")
    if hypothesis and hypothesis.currently_in_test_context() and not hypothesis.settings().derandomize:
        return ["Hypothesis draws other examples on each run. Add @settings(derandomize=True), then record."]
    return []


def _stream(query: Query) -> str:
    return f"two-way gRPC stream {one_line(query.keyed.endpoint.plain)}"


def _after_closing(session: SessionState, query: Query) -> str:
    where, endpoint = shown_path(session.path), query.keyed.endpoint
    if grpc.TURN in query.call.request.headers:
        headline = (
            f"The {_stream(query)} was opened in {where}, and used after that cassette had closed. "
            "A stream stays in one cassette, so a wider fixture cannot share it."
        )
        advice = (
            "Open and end it in each test; the channel may be shared. To let it through unrecorded, "
            f"set exclude_hosts=[{endpoint.host!r}]."
        )
    else:
        headline = (
            f"A thread, task or child that was started in {where} called {one_line(endpoint.plain)} "
            "after that cassette had closed."
        )
        advice = "Wait for it in the test. If it serves several tests, start it in a fixture of wider scope."
    return miss_message(headline, [advice])


def _in_mid_stream(session: SessionState, query: Query) -> str:
    """A stream is recorded only as a whole, and a message is compared only with those at its place."""
    recordings, sent = query.recordings, query.keyed
    place = sent.endpoint.plain, sent.request.headers.get(grpc.TURN)
    recorded = (one.keyed for one in recordings.candidates(recordings.store_for(sent.key)))
    near = [one for one in recorded if (one.endpoint.plain, one.request.headers.get(grpc.TURN)) == place]
    number = query.call.request.headers[grpc.TURN].partition("-")[0]
    what = f"message {number} on" if sent.request.body else "the end of the app's messages on"
    details = nearest(sent, near, recordings).lines if near else ["The recorded stream has no message there."]
    headline = no_match(f"{what} the {_stream(query)}", shown_path(recordings.path))
    return miss_message(headline, [*details, *query.remarks], record=session.command("all"))


def _of_scripts(session: SessionState, call: Call) -> list[str]:
    from cuemark.session.replay.embeddings import embedding_api_of

    advice = ["To script embeddings, call cassette.embed() first."] if embedding_api_of(call) else []
    return [remark for script in session.scripts() for remark in script.remarks(call)] + advice


def unmatched(session: SessionState, query: Query) -> CassetteMiss:
    key, call = query.keyed.key, query.call
    if not session.is_open:
        return session.miss(_after_closing(session, query), key, call=call)
    if session.scripts():
        query.remarks += _of_scripts(session, call)
    if call.request.headers.get(grpc.TURN, "0") != "0":  # a stream's opening misses as any call does
        return session.miss(_in_mid_stream(session, query), key, call=call)
    query.remarks += _of_hypothesis()
    counterpart = query.counterpart or Counterparts().choose(query)
    headline, details = explain(query, counterpart.candidate, session.root or session.path.parent)
    cause = causes.of(query, counterpart, details, session.calls)
    cause["can_accept"] |= bool(query.recordings.former(key))  # a renamed test copies its old answers
    message = miss_message(
        headline,
        [*cause["lines"], causes.bill([cause]) if cause["can_record"] else ""],
        accept=session.command("accept") if cause["can_accept"] else "",
        record=session.command("missing") if cause["can_record"] else "",
    )
    miss = session.miss(message, key, call=call)
    cause["lines"] = list(map(session.scrub, cause["lines"]))
    miss.cause = cause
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
    headline = (
        f"The app read further into {call.request.method} {one_line(call.endpoint.plain)} than it did "
        f"when recording: {where} holds only the first {len(call.response.chunks)} frame(s)."
    )
    raise session.miss(miss_message(headline, record=session.command("all")), call.key, call=call)
