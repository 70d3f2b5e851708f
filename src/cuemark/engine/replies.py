"""The arguments of `cassette.reply`, checked."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from inspect import iscoroutinefunction
from typing import get_args

from cuemark.providers.base import Finish, ToolCall, Usage
from cuemark.providers.calls import Call

_FINISHES = get_args(Finish)


@dataclass(kw_only=True, slots=True, eq=False)
class Reply:
    text: str | Callable[[Call], str]
    tool_calls: Iterable[ToolCall]
    reasoning: str | None
    refusal: str | None
    finish: Finish | None
    usage: Usage | None
    when: Callable[[Call], object] | None
    times: int | None
    number: int = 0  # its place in the script, from 1
    used: int = 0

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if not isinstance(self.text, str) and not _is_function(self.text):
            raise _wrong(
                "text", "a string, such as json.dumps(...), or a plain function of the call", self.text
            )
        if self.when is not None and not _is_function(self.when):
            raise _wrong("when", "a plain function of the call", self.when)
        for name, value in (("reasoning", self.reasoning), ("refusal", self.refusal)):
            if value is not None and not isinstance(value, str):
                raise _wrong(name, "a string", value)
        if isinstance(self.tool_calls, str | dict) or not isinstance(self.tool_calls, Iterable):
            raise _wrong("tool_calls", "a list of cuemark.ToolCall", self.tool_calls)
        self.tool_calls = list(map(_copied, self.tool_calls))
        if self.refusal and (self.text or self.tool_calls):
            raise ValueError(
                "reply(): a refusal takes the place of text and tool_calls. Give one or the other."
            )
        if self.finish is not None and self.finish not in _FINISHES:
            raise ValueError(
                f"reply(): finish is one of {', '.join(_FINISHES)}, not {self.finish!r}. "
                "Each API gets its own word for it."
            )
        if self.times is not None and (type(self.times) is not int or self.times < 1):
            raise ValueError(f"reply(): times is 1 or more, or None for every call, not {self.times!r}.")
        if self.usage is not None:
            _check_usage(self.usage)

    def __str__(self) -> str:
        text = self.text if isinstance(self.text, str) else "a function"
        said = text or self.refusal or ", ".join(call.name for call in self.tool_calls)
        return f"Reply {self.number} ({said[:40]!r})"


def _is_function(value: object) -> bool:
    return callable(value) and not iscoroutinefunction(value)


def _wrong(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"reply(): {name} must be {wanted}, not {value!r:.80}.")


def _copied(call: object) -> ToolCall:
    """The test may change its arguments afterwards."""
    if (
        not isinstance(call, ToolCall)
        or not isinstance(call.name, str)
        or not isinstance(call.id, str | None)
    ):
        raise _wrong("each of tool_calls", "a cuemark.ToolCall(name, arguments)", call)
    if not isinstance(call.arguments, dict | str):
        raise _wrong(f"the arguments of {call.name!r}", "a dict, or the text of one", call.arguments)
    try:
        return replace(call, arguments=json.loads(json.dumps(call.arguments, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise TypeError(f"reply(): the arguments of {call.name!r} are not JSON: {error}.") from None


def _check_usage(usage: object) -> None:
    if not isinstance(usage, Usage):
        raise _wrong("usage", "a cuemark.Usage", usage)
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read, usage.cache_write)
    if any(count is not None and (type(count) is not int or count < 0) for count in counts):
        raise ValueError(f"reply(): each count of usage is a whole number from 0, or None: {usage}.")
    if usage.input_tokens is not None and usage.input_tokens < (usage.cache_read or 0) + (
        usage.cache_write or 0
    ):
        raise ValueError(f"reply(): input_tokens includes the cached ones, so it cannot be fewer: {usage}.")
