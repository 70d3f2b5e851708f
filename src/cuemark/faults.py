"""Failures to give to `cassette.inject`. Each is made from a good recording, in its provider's wire shape.

All take `times` (calls in a row that fail; None is every one), `skip` (calls to let through first) and
`when` (a function of the `Call` that picks among them; by default, LLM calls). `after` is a number of
frames to serve first, and counts from the end if it is negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict, Unpack, get_args

from cuemark.llm.apis.common.base import Trouble
from cuemark.llm.calls import Call
from cuemark.session.replay.faults import Fault, FaultKind

__all__ = [
    "Fault",
    "bad_request",
    "context_overflow",
    "disconnect",
    "overloaded",
    "rate_limit",
    "rechunk",
    "server_error",
    "stall",
    "stream_error",
    "truncate",
    "unreachable",
]


class FaultTarget(TypedDict, total=False):
    times: int | None
    skip: int
    when: Callable[[Call], object] | None


def _is_duration(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "times": (
        lambda value: value is None or (type(value) is int and value > 0),
        "None or a whole number above 0",
    ),
    "skip": (lambda value: type(value) is int and value >= 0, "a whole number of 0 or more"),
    "when": (lambda value: value is None or callable(value), "a function of the call"),
    "after": (lambda value: value is None or type(value) is int, "a whole number of frames"),
    "seconds": (_is_duration, "a finite number of 0 or more"),
    "retry_after": (lambda value: value is None or _is_duration(value), "a finite number of seconds"),
    "status": (lambda value: isinstance(value, int) and 500 <= value <= 599, "from 500 to 599"),
    "bad_request.status": (lambda value: isinstance(value, int) and 400 <= value <= 499, "from 400 to 499"),
    "bad_request.message": (lambda value: isinstance(value, str), "a string"),
    "code": (lambda value: value is None or isinstance(value, str), "a string"),
    "message": (lambda value: value is None or isinstance(value, str), "a string"),
    "trouble": (lambda value: value in get_args(Trouble), f"one of {get_args(Trouble)}"),
    "sizes": (
        lambda value: bool(value) and all(type(n) is int and n > 0 for n in value),
        "whole numbers above 0",
    ),
}


def _fault(name: str, kind: FaultKind, target: FaultTarget, **given: Any) -> Fault:
    for unknown in target.keys() - FaultTarget.__annotations__.keys():
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown!r}")
    given |= target
    for option, value in given.items():
        accepts, wanted = _RULES.get(f"{name}.{option}") or _RULES[option]
        if not accepts(value):
            raise ValueError(f"In {name}(), `{option}` must be {wanted}, not {value!r}.")
    shown = (
        f"{option}={value!r}"
        for option, value in given.items()
        if value not in (None, name) or option == "times"
    )
    return Fault(kind=kind, label=f"{name}({', '.join(shown)})", **given)


def rate_limit(
    *, retry_after: float | None = None, message: str | None = None, **target: Unpack[FaultTarget]
) -> Fault:
    """A 429. `retry_after` is the seconds that it asks the client to wait."""
    return _fault(
        "rate_limit", "refusal", target, trouble="rate_limit", retry_after=retry_after, message=message
    )


def overloaded(
    *, retry_after: float | None = None, message: str | None = None, **target: Unpack[FaultTarget]
) -> Fault:
    """A 529 from Anthropic's API, and a 503 from any other."""
    return _fault(
        "overloaded", "refusal", target, trouble="overloaded", retry_after=retry_after, message=message
    )


def server_error(status: int = 500, *, message: str | None = None, **target: Unpack[FaultTarget]) -> Fault:
    """A 500, or another 5xx."""
    return _fault("server_error", "refusal", target, status=status, message=message)


def bad_request(
    message: str, *, status: int = 400, code: str | None = None, **target: Unpack[FaultTarget]
) -> Fault:
    """A 400, or another 4xx. `code` is the API's own name for the error, where it has a field for one."""
    return _fault("bad_request", "refusal", target, message=message, status=status, code=code)


def context_overflow(**target: Unpack[FaultTarget]) -> Fault:
    """The 400 for a prompt that is too long, in the provider's words."""
    return replace(_fault("context_overflow", "refusal", target), is_overflow=True)


def unreachable(**target: Unpack[FaultTarget]) -> Fault:
    """The connection cannot be made."""
    return _fault("unreachable", "unreachable", target)


def disconnect(after: int | None = None, **target: Unpack[FaultTarget]) -> Fault:
    """The connection drops after `after` frames, or before the response begins."""
    return _fault("disconnect", "disconnect", target, after=after)


def stall(seconds: float, *, after: int | None = None, **target: Unpack[FaultTarget]) -> Fault:
    """Silence after `after` frames, or before the response begins. The rest follows, if the client waits."""
    return _fault("stall", "stall", target, seconds=seconds, after=after)


def stream_error(
    after: int = 1,
    *,
    trouble: Trouble = "server_error",
    message: str | None = None,
    **target: Unpack[FaultTarget],
) -> Fault:
    """A stream under status 200 ends in its API's error event after `after` frames."""
    return _fault("stream_error", "stream_error", target, after=after or 0, trouble=trouble, message=message)


def truncate(after: int | None = None, **target: Unpack[FaultTarget]) -> Fault:
    """A stream ends cleanly after `after` frames, or just before its finish reason and terminal event."""
    return _fault("truncate", "truncate", target, after=after)


def rechunk(*sizes: int, **target: Unpack[FaultTarget]) -> Fault:
    """The same bytes arrive in pieces of these sizes, which repeat, wherever that cuts an event."""
    return _fault("rechunk", "rechunk", target, sizes=sizes)
