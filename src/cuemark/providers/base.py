"""What cuemark needs to know about an API. Each API is a subclass in a module of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from cuemark.providers import tool_choice
from cuemark.providers.layout import Layout, Steps
from cuemark.providers.reading import RawCall, count, joined, last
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


class Answer(NamedTuple):
    """What a response says, in any API. Of several choices, it is the first."""

    text: str
    calls: Sequence[RawCall] = ()  # of the tools that the app is to run
    blocks: Sequence[Any] = ()  # in order, for a transcript. Text and tool calls may be left out
    has_content: bool = False  # text, reasoning, a refusal, audio, or any piece of a tool call

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [tool_call(*call) for call in self.calls]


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

    def read(self, events: Sequence[Event]) -> Answer:
        text = joined(event.get("text") for event in events[-1:])
        return Answer(text, has_content=bool(text))

    def text(self, events: Sequence[Event]) -> str:
        return self.read(events).text

    def tool_calls(self, events: Sequence[Event]) -> list[ToolCall]:
        return self.read(events).tool_calls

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
        return self.read([event]).has_content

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


def tool_call(name: Any, arguments: Any, id: Any = None) -> ToolCall:
    if isinstance(arguments, str):
        parsed = jsonio.parse(arguments.encode(errors="replace"))
        arguments = arguments if parsed is None else parsed
    return ToolCall(str(name), {} if arguments in (None, "") else arguments, id)
