"""A call as a test sees it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cuemark.llm.apis.common.base import Api, Content, Event
from cuemark.llm.apis.common.billing import Billing
from cuemark.llm.apis.common.reading import last_text
from cuemark.llm.apis.openai_chat import OpenAIChat
from cuemark.llm.apis.registry import APIS
from cuemark.llm.apis.sockets import SocketApi
from cuemark.llm.conversation.layout import Layout
from cuemark.llm.conversation.values import ToolCall, Usage
from cuemark.llm.endpoints import OTHER, Endpoint, resolve
from cuemark.wire import codings, framing, jsonio
from cuemark.wire.jsonio import dig
from cuemark.wire.messages import (
    USUAL,
    Context,
    Delivery,
    Ending,
    Excuse,
    Frame,
    Recording,
    Request,
    Response,
)
from cuemark.wire.patterns import lazy

if TYPE_CHECKING:
    from cuemark.llm.conversation.messages import Message, Tool
    from cuemark.llm.conversation.prompts import Prompt

PENDING = Response(status=0, ending="cancelled")
# A scripted answer's header. It has all four counts, also where the API's own shape leaves some out.
SIMULATED_USAGE = "cuemark-simulated-usage"
SIMULATED_HOUR_WRITES = "cuemark-simulated-hour-writes"  # another: a gateway's shape has no such count
# The header of a request that comes from a log, which an app never sends. It lists each `Lack` of the call.
LOGGED = "cuemark-logged"
TRANSCRIPT = "cuemark-transcript"  # another such header: the conversation, where an agent itself names it
# The header of an answer that was one item of a batch. It names the batch.
BATCHED = "cuemark-batched"
_UNCOUNTED = Usage()
_FETCH = lazy(r"/(?:responses|interactions)/([^/]+)$")


@dataclass(eq=False, repr=False)
class Call:
    """One request, exactly as the app sent it, and its answer.

    While a call is being recorded, `response` is empty until the answer has ended.
    """

    key: str | None
    endpoint: Endpoint
    request: Request
    response: Response = PENDING
    replayed: bool = False
    tenant: str = ""
    recorded_at: str | None = None
    context: Context = USUAL
    scripted: bool = False  # the test gave its answer, so its usage and timing are simulated
    excuses: tuple[Excuse, ...] = ()  # only of a call that was read from a store, never in a running test
    delivery: Delivery | None = None  # only of a replay that was timed, or that met an injected fault
    aside: bool = False  # it was made in a block of `cassette.aside`
    similar: bool = False  # its answer was recorded for a similar prompt
    # Each is kept with the response that it was read from.
    _parsed: tuple[Response, list[Event]] | None = None
    _usage: tuple[Response, Usage] | None = None
    _billed: tuple[Response, Billing] | None = None
    _content: tuple[Response, Content] | None = None

    @classmethod
    def of(cls, recording: Recording) -> Call:
        """The call that a stored recording describes."""
        request = recording.request or Request("POST", "", {})
        endpoint = resolve(request.url).named(recording.provider)
        return cls(
            recording.key or None,
            endpoint,
            request,
            recording.response,
            True,
            recording.tenant,
            recording.recorded_at,
            recording.context,
            excuses=recording.excuses,
            aside=any(excuse.is_aside for excuse in recording.excuses),
        )

    @property
    def provider(self) -> str:
        """A name such as "openai", or the host if it is not a known provider's."""
        return self.endpoint.provider

    @property
    def model(self) -> str | None:
        """The model that the request asks for, if it names one; or that of the answer that it fetches."""
        model: Any = self.endpoint.model or dig(codings.steady(self.request).json, "model")
        if fetched_id(self):
            answers = (event.get("response") or event.get("interaction") or event for event in self.events)
            model = last_text(dig(answer, "model") for answer in answers)
        return self.endpoint.api.model_name(model) if isinstance(model, str) else None

    @property
    def system(self) -> str:
        """The request's instructions, and the system messages that open its history."""
        return prompt.system if (prompt := self._prompt()) else ""

    @property
    def messages(self) -> list[Message]:
        """The rest of the history that the request sends."""
        from cuemark.llm.conversation.messages import messages_of

        return messages_of(prompt) if (prompt := self._prompt()) else []

    @property
    def tools(self) -> list[Tool]:
        """The tools that the request offers."""
        from cuemark.llm.reading.prompts import tools_of  # a plain replay reads no prompt

        return tools_of(layout_of(self))

    def _prompt(self) -> Prompt | None:
        from cuemark.llm.reading.prompts import PromptReader

        return PromptReader().read(layout_of(self), self.model or "")

    @property
    def accepted(self) -> bool:
        """Whether its answer was given for an earlier request, which this one replaced."""
        return self.context.accepted

    @property
    def status(self) -> int:
        """The HTTP status, or 0 if the call ended before any response came."""
        return self.response.status

    @property
    def ending(self) -> Ending:
        """ "complete", "closed" or "cancelled" by the app, or "dropped", "timeout" or "unreachable"."""
        return self.response.ending

    @property
    def frames(self) -> list[Frame]:
        """The events of a stream, or the one body of a plain response, with their times."""
        return self.response.frames

    @property
    def events(self) -> list[Event]:
        """The JSON objects in the frames."""
        response = self.response
        if self._parsed is None or self._parsed[0] is not response:
            self._parsed = response, framing.events(response)
        return self._parsed[1]

    @property
    def usage(self) -> Usage:
        """The token counts that the provider reported. They are simulated for a scripted answer."""
        response = self.response
        if self._usage is None or self._usage[0] is not response:
            api, simulated = api_of(self), self.scripted and response.header(SIMULATED_USAGE)
            usage = Usage(*jsonio.parse(simulated.encode())) if simulated else api.usage(self.events)
            if usage == _UNCOUNTED:
                usage = api.usage_in_headers(dict(response.headers))
            self._usage = response, usage
        return self._usage[1]

    @property
    def cost(self) -> float | None:
        """US dollars at the list price on the day of recording. None if the price or the usage is unknown."""
        from cuemark.llm import prices

        return prices.list_price(self, self.usage, hour_writes_of(self))

    def _billing(self) -> Billing:
        response = self.response
        if self._billed is None or self._billed[0] is not response:
            body = codings.steady(self.request).json
            billing = api_of(self).billing(self.events, body if isinstance(body, dict) else {})
            self._billed = response, billing._replace(tier="batch") if response.header(BATCHED) else billing
        return self._billed[1]

    @property
    def first_token_ms(self) -> float | None:
        """From the request to the first frame with content, as recorded. None if that is unknown."""
        api, response = api_of(self), self.response
        if self.scripted or not response.offsets_ms or not response.is_ok:
            return None
        at = _first_frame(response, api.has_content)  # most streams open with only a role or an id
        return None if at is None else round(response.offsets_ms[at] - _asked_ms(api, response, at), 1)

    @property
    def finish_reason(self) -> str | None:
        """Why the model stopped, in its API's own word."""
        return api_of(self).finish_reason(self.events)

    @property
    def text(self) -> str:
        """The text of the answer, without reasoning. Of several choices, it is the first."""
        return content_of(self).text

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the model asks the app to run, in order."""
        return content_of(self).tool_calls

    def __repr__(self) -> str:
        how = "scripted, usage simulated" if self.scripted else "replayed" if self.replayed else "live"
        return f"<Call {self.request.method} {self.provider} {self.endpoint.path} {self.status} {how}>"


def api_of(call: Call) -> Api:
    """The API whose shape the bodies have. The key goes by the path alone, which is `endpoint.api`."""
    by_path = call.endpoint.api
    if fetched_id(call):
        parent = call.endpoint.path.rpartition("/")[0]
        return next((api for api in APIS if re.search(api.path, parent)), by_path)
    if not (by_path is OTHER or by_path.has_ambiguous_path) or call.request.method != "POST":
        return by_path
    if call.endpoint.path.endswith("/v1/chat") and dig(call.request.json, "messages"):
        return OpenAIChat()  # Cohere's version 1 has no such field
    return next((api for event in call.events[:2] for api in APIS if api.is_answer(event)), by_path)


def fetched_id(call: Call) -> str | None:
    """The id of the earlier answer that `call` fetches, as an app does in background mode."""
    found = call.request.method == "GET" and _FETCH.search(call.endpoint.path)
    return found[1] if found and (call.endpoint.known or found[1].startswith("resp_")) else None


def hour_writes_of(call: Call) -> int | None:
    """Of the tokens that it wrote to the cache, those with the longer lifetime."""
    if not (written := call.usage.cache_write):
        return None
    if call.scripted and (simulated := call.response.header(SIMULATED_HOUR_WRITES)):
        return int(simulated)
    return written if call._billing().keeps_longer else api_of(call).hour_writes(call.events)


def layout_of(call: Call) -> Layout | None:
    body = call.request.json
    return api_of(call).layout(body, call.provider, call.model or "") if isinstance(body, dict) else None


def content_of(call: Call) -> Content:
    response = call.response
    if call._content is None or call._content[0] is not response:
        call._content = response, api_of(call).read(call.events)
    return call._content[1]


def _first_frame(response: Response, is_wanted: Callable[[Event], bool]) -> int | None:
    if response.framing == "raw":  # its frames are pieces of one document
        return len(response.chunks) - 1 if any(map(is_wanted, framing.events(response))) else None
    events = (framing.event(chunk, response.framing) for chunk in response.chunks)
    return next((at for at, event in enumerate(events) if isinstance(event, dict) and is_wanted(event)), None)


def _asked_ms(api: Api, response: Response, first_token: int) -> float:
    """A WebSocket's turn includes the handshake and the app's pauses, so count from its last message."""
    if not (response.turn and isinstance(api, SocketApi)):
        return 0
    start = _first_frame(response, api.is_first)
    start = first_token if start is None else start
    return next((cue.at_ms for cue in reversed(response.turn.cues) if cue.frame <= start), 0)
