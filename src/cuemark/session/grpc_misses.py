"""The messages of a two-way gRPC stream's misses."""

from __future__ import annotations

from collections.abc import Callable

from cuemark.matching.misses.explain import nearest, shown_path
from cuemark.matching.query import Query
from cuemark.wire import text
from cuemark.wire.protocols import grpc


def _stream(query: Query) -> str:
    return f"two-way gRPC stream {text.one_line(query.keyed.endpoint.plain)}"


def _at_message(query: Query, command: Callable[[str], str]) -> str:
    recordings, sent = query.recordings, query.keyed
    place = sent.endpoint.plain, sent.request.headers.get(grpc.TURN)
    recorded = (one.keyed for one in recordings.candidates(recordings.store_for(sent.key)))
    near = [one for one in recorded if (one.endpoint.plain, one.request.headers.get(grpc.TURN)) == place]
    number = query.call.request.headers[grpc.TURN].partition("-")[0]
    what = f"message {number} on" if sent.request.body else "the end of the app's messages on"
    lines = [f"No recording matches {what} the {_stream(query)} in {shown_path(recordings.path)}."]
    lines += nearest(sent, near, recordings).lines if near else ["The recorded stream has no message there."]
    return "\n".join([*lines, f"If that is intended: {command('all')}"])


def _after_its_cassette(query: Query) -> str:
    return (
        f"The {_stream(query)} was opened in {shown_path(query.recordings.path)}, and used after that "
        "cassette had closed. A stream stays in one cassette, so a wider fixture cannot share it.\n"
        "Open and end it in each test; the channel may be shared. To let it through unrecorded, "
        f"set exclude_hosts=[{query.keyed.endpoint.host!r}]."
    )


def explain(query: Query, command: Callable[[str], str], *, is_open: bool) -> str | None:
    """None for any other call, and for a stream's opening, which is missed as they are."""
    if (turn := query.call.request.headers.get(grpc.TURN)) is None:
        return None
    if not is_open:
        return _after_its_cassette(query)
    return None if turn == "0" else _at_message(query, command)
