"""What cuemark needs to know about an API. Each API is a subclass in a module of its own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cuemark.providers import tool_choice
from cuemark.providers.layout import Layout, Steps
from cuemark.wire import jsonio

Event = dict[str, Any]
Body = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts as the provider gave them, with None for each that it did not give.

    `input_tokens` includes `cache_read` and `cache_write`: those read from and written to the prompt cache.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool that the model asked for. `arguments` is parsed JSON, or the text if it is not JSON."""

    name: str
    arguments: Any
    id: str | None = None


class Api:
    """An endpoint that does not generate text, and the defaults for those that do.

    The reading methods take the JSON events of a response: one for a plain response. They accept
    any JSON, since a gateway or an error page can answer in any shape.
    """

    name: ClassVar[str] = "other"
    # Searched for in the URL's path. The group `model` names the model; `stream` asks for a stream.
    path: ClassVar[re.Pattern[str]] = re.compile("")
    # Top-level fields that cannot change the answer.
    inert: ClassVar[frozenset[str]] = frozenset()
    is_socket: ClassVar[bool] = False
    # Services without a model use this path too, so it counts only at a known provider or on loopback.
    has_common_path: ClassVar[bool] = False
    streams_by_default: ClassVar[bool] = False
    stream_suffix: ClassVar[str] = ""  # what the path of a streamed call adds

    def plain_endpoint(self, path: str, query: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        """The path and query of the same call without streaming."""
        return path.removesuffix(self.stream_suffix), query

    def normalise(self, body: Body) -> None:
        """Give the top-level fields that have several spellings a single one."""
        tool_choice.normalise(body)

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(event.get("usage") for event in events)
        return Usage(
            count(found, "prompt_tokens", otherwise=count(found, "input_tokens")),
            count(found, "completion_tokens", otherwise=count(found, "output_tokens")),
        )

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        """The counts of the prompt as it was sent, or None for each that is unknown.

        They are less than `billed` where the server ran tools and the model read the prompt again.
        """
        return billed

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        """How many of the written tokens are kept for an hour, which has a price of its own."""
        return None

    def cache_diagnostics(self, events: Sequence[Event]) -> str | None:
        """The provider's own account of a cache miss, in plain words."""
        return None

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage:
        """The counts of a response whose body gives none."""
        return Usage()

    def text(self, events: Sequence[Event]) -> str:
        return joined(event.get("text") for event in events[-1:])

    def tool_calls(self, events: Sequence[Event]) -> list[ToolCall]:
        return []

    def content(self, events: Sequence[Event]) -> list[Any]:
        """The answer's blocks in order, for `content.read`. Text and tool calls may be left out."""
        return []

    def error(self, events: Sequence[Event]) -> str | None:
        """What the provider says went wrong. A stream's error is its last event, or comes just before it."""
        for event in events[-2:]:
            holders = (event, event.get("response"), event.get("delta"))
            found = [jsonio.dig(holder, "error") for holder in holders]
            found += [value for name, value in event.items() if name.endswith("Exception")]  # Bedrock's
            found += [event] if event.get("type") == "error" else []
            if error := next(filter(None, found), None):
                return jsonio.as_text(jsonio.dig(error, "message") or error)
        return None

    def has_content(self, event: Event) -> bool:
        """Whether `event` has some of the answer: text, reasoning, a refusal, audio or a tool call."""
        return bool(self.text([event]) or self.tool_calls([event]))

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        """Why the model stopped, in the API's own word."""
        return None

    def finish_message(self, events: Sequence[Event]) -> str | None:
        """What the provider says of an early stop."""
        return None

    def is_last(self, chunk: bytes, event: Event) -> bool:
        """Whether this frame ends a stream."""
        return False

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        """The request as its provider caches it, or None if it holds no prompt."""
        return None

    def response_id(self, events: Sequence[Event]) -> Any:
        """The id by which a later request can continue this response."""
        return None

    def is_answer(self, event: Event) -> bool:
        """Whether only this API answers with such an event."""
        return False

    def tool_outputs(self, message: Body) -> list[Steps]:
        """Where a message in this API's shape holds the output of a tool."""
        return []


def last(values: Iterable[Any]) -> dict[str, Any]:
    """The last of `values` that is an object with something in it."""
    return next((value for value in reversed(list(values)) if value and isinstance(value, dict)), {})


def last_text(values: Iterable[Any]) -> str | None:
    return next((value for value in reversed(list(values)) if value and isinstance(value, str)), None)


def has_any(values: Iterable[Any], *names: str) -> bool:
    """Whether one of `values` is an object with something under one of `names`."""
    return any(jsonio.dig(value, name) for value in values for name in names)


def count(value: Any, *path: str, otherwise: int | None = None) -> int | None:
    found = jsonio.dig(value, *path)
    return int(found) if type(found) in (int, float) else otherwise


def total(*counts: int | None) -> int | None:
    given = [value for value in counts if value is not None]
    return sum(given) if given else None


def joined(values: Iterable[Any]) -> str:
    return "".join(value for value in values if isinstance(value, str))


class ToolCallParts:
    """Assembles tool calls from the pieces that a stream delivers."""

    def __init__(self) -> None:
        self._calls: dict[str, ToolCall] = {}  # `arguments` lists the pieces

    def add(self, slot: Any, *, name: Any = None, id: Any = None, arguments: Any = None) -> None:
        """Add to the call in `slot`. A piece with a name starts it."""
        if name:
            self._calls.setdefault(str(slot), ToolCall(name, [], id))
        if arguments and str(slot) in self._calls:
            self._calls[str(slot)].arguments.append(arguments)

    def calls(self) -> list[ToolCall]:
        return [
            tool_call(c.name, joined(c.arguments) or last(c.arguments), c.id) for c in self._calls.values()
        ]


def tool_call(name: Any, arguments: Any, id: Any = None) -> ToolCall:
    if isinstance(arguments, str):
        parsed = jsonio.parse(arguments.encode(errors="replace"))
        arguments = arguments if parsed is None else parsed
    return ToolCall(str(name), {} if arguments in (None, "") else arguments, id)
