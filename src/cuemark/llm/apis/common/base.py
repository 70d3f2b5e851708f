"""What cuemark needs to know about an API. Each API is a subclass in a module of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from cuemark.llm.apis.common.billing import Billing, in_openai_usage
from cuemark.llm.apis.common.dialect import Dialect
from cuemark.llm.apis.common.reading import RawCall, count, joined, last, last_text
from cuemark.llm.conversation.layout import Layout, Steps
from cuemark.llm.conversation.values import ToolCall, Usage, tool_call
from cuemark.wire import jsonio

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule
    from cuemark.llm.conversation.messages import Message

Event = dict[str, Any]
Body = dict[str, Any]
Finish = Literal["stop", "length", "tool_calls", "content_filter"]
Trouble = Literal["rate_limit", "overloaded", "server_error"]
NamedEvent = tuple[str, Body | bytes]  # the name of its frame, if it has one, and its data

_TOOL_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}
_OPENAI_ERRORS = {  # type and code
    "rate_limit": ("requests", "rate_limit_exceeded"),
    "overloaded": ("service_unavailable_error", "server_is_overloaded"),
    "server_error": ("server_error", None),
    "bad_request": ("invalid_request_error", None),
}


class Content(NamedTuple):
    """What an API finds in the events of a response. Of several choices, it is the first."""

    text: str
    calls: Sequence[RawCall] = ()  # of the tools that the app is to run
    blocks: Sequence[Any] = ()  # in order, for a transcript. Text and tool calls may be left out
    has_content: bool = False  # text, reasoning, a refusal, audio, or any piece of a tool call

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [tool_call(*call) for call in self.calls]


class Scripted(NamedTuple):
    """An answer that a test gave, before it has the shape of any API.

    `request` is the body that it answers. `input_tokens` includes the cached ones, and `output_tokens`
    those of reasoning and of every choice.
    """

    provider: str
    path: str
    streamed: bool  # by its path
    request: Body
    model: str
    id: str
    text: str
    reasoning: str
    refusal: str
    tool_calls: list[ToolCall]
    finish: Finish
    input_tokens: int
    output_tokens: int
    cache_read: int
    cache_write: int | None
    reasoning_tokens: int
    hour_writes: int  # of the written tokens, those with the longer lifetime

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def uncached_tokens(self) -> int:
        return self.input_tokens - self.cache_read - (self.cache_write or 0)

    @property
    def visible_tokens(self) -> int:
        """The output, for an API that counts reasoning beside it."""
        return self.output_tokens - self.reasoning_tokens

    @property
    def said(self) -> str:
        """The text, for an API that has no field for a refusal."""
        return self.text or self.refusal

    def reason(self, *, stop: str, length: str, tool_calls: str, content_filter: str) -> str:
        """The finish reason, for an API that has no field for a refusal."""
        if self.finish == "stop":
            return content_filter if self.refusal else stop
        return {"length": length, "tool_calls": tool_calls, "content_filter": content_filter}[self.finish]


class ScriptedError(NamedTuple):
    """An error that a test injected, before it has the shape of any API."""

    provider: str
    trouble: Trouble | Literal["bad_request"]
    status: int
    message: str
    retry_after_s: float | None = None
    code: str | None = None
    param: str | None = None


class BrokenStream(NamedTuple):
    """A stream in which an error comes after `served` frames."""

    framing: str
    first: Event
    served: int


class StreamFormat(NamedTuple):
    """How events become frames. All but `framing` are about server-sent events."""

    framing: Literal["sse", "ndjson", "array", "eventstream"] = "sse"
    name_field: str = ""  # the field of an event that names its frame
    newline: bytes = b"\n"
    end: tuple[NamedEvent, ...] = ()


class Sample(NamedTuple):
    """What `check_compressor` needs to make up a request."""

    field: str  # that holds the messages
    model: str
    has_system_role: bool = False


class Api:
    """An endpoint that does not generate text, and the defaults for those that do.

    The reading methods take the JSON events of a response: one for a plain response. They accept
    any JSON, since a gateway or an error page can answer in any shape.
    """

    name: ClassVar[str] = "other"
    # Other names that a user may know it by. A provider's name also chooses the errors of its other paths.
    aliases: ClassVar[tuple[str, ...]] = ()
    # A pattern to find in the URL's path. Its group `model` names the model; `stream` asks for a stream.
    path: ClassVar[str] = ""
    usual_path: ClassVar[str] = ""  # for a logged call without a URL. It may have a {model}
    dialect: ClassVar[Dialect] = Dialect()
    # Top-level fields for the provider's logs. Only whether one is there can change the answer.
    tags: ClassVar[frozenset[str]] = frozenset()
    is_socket: ClassVar[bool] = False
    # Services without a model use this path too, so it counts only at a known provider or on loopback.
    has_common_path: ClassVar[bool] = False
    # Other servers use this path for other shapes, so the answer decides which API it is.
    has_ambiguous_path: ClassVar[bool] = False
    streams_by_default: ClassVar[bool] = False
    stream_suffix: ClassVar[str] = ""  # what the path of a streamed call adds
    usage_advice: ClassVar[str] = ""  # for an app whose stream had no usage
    also_embeds: ClassVar[bool] = False  # its path serves embedding models too
    answer_fields: ClassVar[tuple[str, ...]] = ()  # a plain answer has one of these, if any are known
    tool_id_prefix: ClassVar[str] = "call"
    request_id_header: ClassVar[str] = ""
    overloaded_status: ClassVar[int] = 503
    maker: ClassVar[tuple[str, str]] = ("", "")  # the provider whose API it is, and a pattern for its models
    sample: ClassVar[Sample | None] = None

    def plain_endpoint(self, path: str, query: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        """The path and query of the same call without streaming."""
        return path.removesuffix(self.stream_suffix), query

    def model_name(self, given: str) -> str:
        return given

    def legal_id(self, provider: str) -> str | None:
        """A pattern for the ids of tool calls that `provider` takes, if it refuses any."""
        return None

    def rules(self) -> Sequence[Rule]:
        """What its providers refuse. It imports the tests itself, since a plain replay needs none."""
        return ()

    def normalise(self, body: Body) -> None:
        """Give the top-level fields that have several spellings a single one."""
        if "tool_choice" in body:
            body["tool_choice"] = _one_spelling(body["tool_choice"])
            if body["tool_choice"] == "auto" and body.get("tools"):  # the default once there are tools
                del body["tool_choice"]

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

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        found = last(event.get("usage") for event in events)
        sent = found.get("input_tokens_details") or found.get("input_token_details")
        return in_openai_usage("", sent, found.get("output_tokens_details"))

    def cache_diagnostics(self, events: Sequence[Event]) -> str | None:
        """The provider's own account of a cache miss, in plain words."""
        return None

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage:
        """The counts of a response whose body gives none."""
        return Usage()

    def read(self, events: Sequence[Event]) -> Content:
        text = joined(event.get("text") for event in events[-1:])
        return Content(text, has_content=bool(text))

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

    def has_stopped(self, event: Event) -> bool:
        """Whether the answer is whole with this event. Some servers that copy an API send no more."""
        return False

    def has_failed(self, event: Event) -> bool:
        """Whether this event reports an error in a way of this API's own."""
        return False

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        """The request as its provider caches it, or None if it holds no prompt."""
        return None

    def request_fields(self, body: Body) -> Body:
        """The fields that the app sent."""
        return body

    def response_id(self, events: Sequence[Event]) -> Any:
        """The id by which a later request can continue this response."""
        return None

    def answering_model(self, events: Sequence[Event]) -> str | None:
        first = jsonio.dig(events, 0)
        holders = (jsonio.dig(first, "response"), jsonio.dig(first, "message"), first)
        return last_text(jsonio.dig(holder, "model") for holder in holders)

    def is_answer(self, event: Event) -> bool:
        """Whether only this API answers with such an event."""
        return False

    def tool_outputs(self, message: Body) -> list[Steps]:
        """Where a message in this API's shape holds the output of a tool."""
        return []

    def generates(self, path: str, model: str, request: Body) -> bool:
        """Whether a request asks a model for an answer, which can then be scripted."""
        return True

    def can_call_tools(self, request: Body) -> bool:
        """False for a request that only has a text completed."""
        return True

    def count_choices(self, request: Body) -> int:
        """How many times a scripted answer is given in one response."""
        return 1

    def write(self, answer: Scripted) -> Body:
        """A scripted answer as the body of a plain response."""
        raise NotImplementedError

    def write_tool_id(self, provider: str, unique: str) -> str:
        return f"{self.tool_id_prefix}_{unique}"

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        raise NotImplementedError

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat()

    def write_headers(self, answer: Scripted) -> list[tuple[str, str]]:
        return [(self.request_id_header, f"req_{answer.id}")] if self.request_id_header else []

    def write_error(self, error: ScriptedError) -> Body:
        """The body of an error. The default is OpenAI's, which others copy."""
        kind, code = _OPENAI_ERRORS[error.trouble]
        code = error.code or code
        return {"error": {"message": error.message, "type": kind, "param": error.param, "code": code}}

    def write_error_headers(self, error: ScriptedError) -> list[tuple[str, str]]:
        return []

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        """The events with which `stream` ends."""
        return [("", self.write_error(error))]

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        """An item for a request's list of tools. The default is OpenAI's, which others copy."""
        return {
            "type": "function",
            "function": {"name": name, "description": description, "parameters": schema},
        }

    def write_message(self, message: Message) -> list[Body]:
        """The items that a request has for a text, tool calls or their results. It needs a `sample`."""
        raise NotImplementedError


def _one_spelling(choice: Any) -> Any:
    """For each meaning of `tool_choice`."""
    if isinstance(choice, str):
        return _TOOL_MODES.get(choice.lower(), choice)
    if not isinstance(choice, dict):
        return choice
    rest = dict(choice)
    kind = rest.pop("type", None)
    if kind == "function" and jsonio.dig(rest, "function", "name") and len(rest["function"]) == 1:
        rest["name"] = rest.pop("function")["name"]
    if kind in ("function", "tool") and "name" in rest:
        return rest | {"type": "tool"}
    if isinstance(kind, str) and kind in _TOOL_MODES:
        return rest | {"type": _TOOL_MODES[kind]} if rest else _TOOL_MODES[kind]
    return choice
