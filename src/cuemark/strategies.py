"""Hypothesis strategies for testing an LLM application, and a simulated provider to run them against."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import overload

from hypothesis import strategies as st

from cuemark.compress.check.samples import conversations, count_tokens, tool_outputs, turns
from cuemark.compress.check.search import SimulatedProvider
from cuemark.llm.calls import Call
from cuemark.session.replay.faults import Fault, cut
from cuemark.wire.messages import Frame

__all__ = [
    "SimulatedProvider",
    "chunkings",
    "conversations",
    "count_tokens",
    "tool_outputs",
    "turns",
]

Stream = Call | bytes | Iterable[Frame | bytes]

# Small pieces split every character and delimiter; large ones join events.
_SIZES = st.lists(st.integers(1, 8) | st.integers(1, 512) | st.integers(1, 65_536), min_size=1, max_size=32)


def _body(stream: Stream) -> bytes:
    if isinstance(stream, Call):
        return stream.response.body
    parts = [stream] if isinstance(stream, bytes) or not isinstance(stream, Iterable) else stream
    chunks = [part.chunk if isinstance(part, Frame) else part for part in parts]
    if not all(isinstance(chunk, bytes) for chunk in chunks):
        raise TypeError(f"chunkings() takes a Call, its frames or bytes, not this {type(stream).__name__}.")
    return b"".join(chunks)


def _rechunk(sizes: list[int]) -> Fault:
    return Fault(kind="rechunk", label=f"rechunk({', '.join(map(str, sizes))})", sizes=sizes)


@overload
def chunkings() -> st.SearchStrategy[Fault]: ...
@overload
def chunkings(stream: Stream) -> st.SearchStrategy[list[bytes]]: ...
def chunkings(stream: Stream | None = None) -> st.SearchStrategy[Fault] | st.SearchStrategy[list[bytes]]:
    """Lists of pieces that join to the bytes of `stream`. They shrink towards the fewest cuts.

    Without `stream` it gives faults for `cassette.inject`, which re-cut the next response.
    """
    if stream is None:
        return _SIZES.map(_rechunk)
    body = _body(stream)
    if len(body) < 2:
        return st.builds(cut, st.just(body), st.just([1]))

    def at(cuts: set[int]) -> list[bytes]:
        return [body[start:end] for start, end in pairwise([0, *sorted(cuts), len(body)])]

    return st.sets(st.integers(1, len(body) - 1)).map(at) | st.builds(cut, st.just(body), _SIZES)
