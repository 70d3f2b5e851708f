"""A cassette's scripted answers. A call gets the first reply that suits it, before any recording."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from inspect import iscoroutinefunction
from itertools import takewhile
from typing import TypeVar, get_args

from cuemark.errors import CassetteError
from cuemark.llm.answers.refusals import Breach, RuleChecker, breaches_of
from cuemark.llm.answers.rendering import breach_response, render
from cuemark.llm.apis.common.base import Body, Finish, Scripted
from cuemark.llm.apis.common.writing import as_text
from cuemark.llm.calls import Call
from cuemark.llm.conversation.values import ToolCall, Usage
from cuemark.llm.endpoints import OTHER
from cuemark.llm.reading.prompts import offered_names
from cuemark.matching.lock import CassetteLock
from cuemark.prompt_cache.simulator import SimulatedUsage
from cuemark.secrets.roles import PLACEHOLDER
from cuemark.session import app_frames
from cuemark.session.replay import structured
from cuemark.session.replay.embeddings import Embedder, token_count

_T = TypeVar("_T")

_FINISHES = get_args(Finish)
_NO_USAGE = Usage()
_SHOWN = 3


@dataclass(kw_only=True, slots=True, eq=False)
class Reply:
    """The arguments of `cassette.reply`, checked."""

    text: object  # a string, parsed JSON, or a function of the call
    tool_calls: Iterable[ToolCall]
    reasoning: str | None
    refusal: str | None
    finish: Finish | None
    usage: Usage | None
    when: Callable[[Call], object] | None
    times: int | None
    waits_for_tools: bool = True  # until a request offers those that it calls
    number: int = 0  # its place in the script, from 1
    used: int = 0

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if structured.is_value(self.text):  # the test may change it afterwards
            self.text = json.loads(structured.as_json(self.text))
        elif not isinstance(self.text, str) and not _is_function(self.text):
            raise _wrong("text", f"{structured.KINDS}, or a plain function of the call", self.text)
        if self.when is not None and not _is_function(self.when):
            raise _wrong("when", "a plain function of the call", self.when)
        for name, value in (("reasoning", self.reasoning), ("refusal", self.refusal)):
            if value is not None and not isinstance(value, str):
                raise _wrong(name, "a string", value)
        if isinstance(self.tool_calls, str | dict) or not isinstance(self.tool_calls, Iterable):
            raise _wrong("tool_calls", "a list of cuemark.ToolCall", self.tool_calls)
        self.tool_calls = list(map(_copied, self.tool_calls))
        if self.refusal and (self.text != "" or self.tool_calls):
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

    @property
    def needed_tools(self) -> set[str]:
        """With `when`, the test chooses the call itself."""
        return {call.name for call in self.tool_calls} if self.waits_for_tools and not self.when else set()

    def __str__(self) -> str:
        text = "a function" if callable(self.text) else str(self.text)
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


def _either(given: int | None, simulated: int) -> int:
    return simulated if given is None else given


def _why_waiting(reply: Reply) -> str:
    names = " and ".join(map(repr, sorted(reply.needed_tools)))
    return (
        f"{reply} waits for a request that offers {names}. "
        "To call a tool that is not offered, give it `when=lambda call: True`."
    )


def _why_unused(reply: Reply, failed: int) -> str:
    if reply.used:
        return f"{reply} answered only {reply.used} of its {reply.times} calls. For any number: times=None."
    if failed:
        return f"{reply} was never used: an injected fault took {failed} call(s) in its place."
    wanted = "LLM call that `when` accepts" if reply.when else "LLM call"
    return f"{reply} was never used: no {wanted} was left for it."


class Script:
    """`calls` and `lock` are those of its session. The blocks inside that session use it too."""

    def __init__(self, calls: Sequence[Call], lock: CassetteLock) -> None:
        self._calls, self._lock = calls, lock
        self._waiting: dict[Reply, None] = {}
        self._added = self._used = 0
        self._usage = SimulatedUsage(calls)
        self.embedder: Embedder | None = None
        self._rules = RuleChecker()
        self._refused: dict[Call, Breach] = {}
        self._passed_over: set[Reply] = set()  # for a tool that a request did not offer

    def add(self, reply: Reply) -> None:
        self._added = reply.number = self._added + 1
        self._waiting[reply] = None

    def _ask(self, function: Callable[[Call], _T], call: Call, name: str, reply: Reply) -> _T:
        try:
            with self._lock.released():
                return function(call)
        except Exception as error:
            raise app_frames.error_of(f"The `{name}` function of reply {reply.number}", error) from error

    def _due(self, call: Call, body: Body) -> Reply | None:
        """Another call may use up a reply while a `when` function runs."""
        if (first := next(iter(self._waiting), None)) is None or not (first.when or first.needed_tools):
            return first
        offered, passed_over = offered_names(call.endpoint, body), []
        for reply in list(self._waiting):
            if offered is not None and not reply.needed_tools <= offered:
                passed_over.append(reply)
                self._passed_over.add(reply)
            elif (not reply.when or self._ask(reply.when, call, "when", reply)) and reply in self._waiting:
                return reply
        # A test that declares no tools at all, and has no other reply, can only mean this one.
        return None if offered else next((reply for reply in passed_over if reply in self._waiting), None)

    def _refuse(self, call: Call, body: Body) -> bool:
        if breaches := self._rules.breaches(call, body):
            self._refused[call] = breaches[0]
            call.scripted = call.replayed = True
            call.response = breach_response(call.endpoint, breaches[0])
        return bool(breaches)

    def answer(self, call: Call) -> bool:
        """Give `call` its response, if a reply is due."""
        if self.embedder and self.embedder.answer(call):
            return True
        api, path, model = call.endpoint.api, call.endpoint.path, call.endpoint.model or ""
        if not self._waiting or api is OTHER or call.request.method != "POST":
            return False
        with self._lock:
            body = self._usage.body_of(call)
            if not isinstance(body, dict) or not api.generates(path, model, body):
                return False
            if (reply := self._due(call, body)) and not self._refuse(call, body):
                reply.used += 1
                self._used += 1
                if reply.used == reply.times:
                    del self._waiting[reply]
                call.scripted = call.replayed = True
                call.response = render(call, self._answer(reply, call, body))
                self._rules.hold(call)
            return reply is not None

    def _answer(self, reply: Reply, call: Call, body: Body) -> Scripted:
        # A recorded call may quote these ids, so they depend on the script alone.
        answer_id = f"scripted_{reply.number}_{reply.used}"
        said = self._ask(reply.text, call, "text", reply) if callable(reply.text) else reply.text
        text, asked = structured.as_answer(said, list(reply.tool_calls), call, body, reply.number)
        tool_calls = [
            ToolCall(
                tool.name,
                tool.arguments,
                tool.id or call.endpoint.api.write_tool_id(call.provider, f"{answer_id}_{index}"),
            )
            for index, tool in enumerate(asked)
        ]
        reasoning, refusal = reply.reasoning or "", reply.refusal or ""
        output = "".join([text, reasoning, refusal, *(tool.name + as_text(tool) for tool in tool_calls)])
        model = call.endpoint.model_of(body)
        simulated, given = self._usage.of(call), reply.usage or _NO_USAGE

        # The counts that the test gave hold, and the others make room for them.
        cached = (given.cache_read or 0) + (given.cache_write or 0)
        input_tokens = _either(given.input_tokens, max(simulated.input_tokens or 0, cached))
        read = _either(given.cache_read, min(simulated.cache_read or 0, input_tokens - cached))
        write = given.cache_write
        if write is None and simulated.cache_write is not None:
            write = min(simulated.cache_write, input_tokens - read)
        choices = call.endpoint.api.count_choices(body)
        output_tokens = _either(given.output_tokens, choices * token_count(output))
        return Scripted(
            provider=call.provider,
            path=call.endpoint.path,
            streamed=call.endpoint.streamed,
            request=body,
            model=model,
            id=answer_id,
            text=text,
            reasoning=reasoning,
            refusal=refusal,
            tool_calls=tool_calls,
            finish=reply.finish or ("tool_calls" if tool_calls else "stop"),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read=read,
            cache_write=write,
            reasoning_tokens=min(choices * token_count(reasoning), output_tokens) if reasoning else 0,
            hour_writes=self._usage.hour_writes(write),
        )

    @property
    def tally(self) -> str:
        """For the miss of a call that no reply answered."""
        left = f"the {len(self._waiting)} left cannot answer this call" if self._waiting else "none is left"
        return f"cassette.reply: {self._used} scripted answer(s) were used, and {left}."

    def remarks(self, call: Call) -> list[str]:
        """All that the script can say about the miss of `call`."""
        waiting = [_why_waiting(reply) for reply in self._waiting if reply in self._passed_over]
        breaches = [f"This call would be refused by {breach}" for breach in breaches_of(call)[:1]]
        return [self.tally, *waiting[:_SHOWN], *breaches, *self.refusals()]

    def refusals(self) -> list[str]:
        """For a test that has failed, since the app may have hidden the provider's error."""
        lines = []
        for call, breach in list(self._refused.items())[:_SHOWN]:
            which = f"call {self._calls.index(call)}" if call in self._calls else "a call in an inner block"
            lines.append(f"The script refused {which}, to {call.endpoint.path}, by {breach}")
            if not call.endpoint.known:
                lines.append(
                    f"If {call.endpoint.host} does not lead to {breach.provider}, name it in `providers`."
                )
        return list(dict.fromkeys(lines))

    def check_live(self, call: Call) -> None:
        """A placeholder that let a scripted client start must not go to a provider."""
        sent = (call.request.url, *call.request.headers.values())
        if not call.endpoint.loopback and any(PLACEHOLDER in value for value in sent):
            raise CassetteError(
                f"{self.tally}\nThis call's API key is a placeholder. To send it to {call.endpoint.host}, "
                'set its real key. If the SDK finds a login by itself, give placeholders="off".'
            )

    def check_socket(self, handshake: Call) -> None:
        with self._lock:
            reply = handshake.endpoint.api.is_socket and self._due(handshake, {})
        if reply:
            raise CassetteError(
                f"{reply} is next, and a WebSocket's answers cannot be scripted. If it is for another "
                "call, give it `when=`, or script it once the WebSocket is open."
            )

    def problems(self) -> list[str]:
        """Why the test has not proved what it claims. Each is told once."""
        unused = [reply for reply in self._waiting if reply.times or not reply.used]
        for reply in unused:
            del self._waiting[reply]
        last = takewhile(
            lambda call: call.delivery and call.delivery.fault and not call.scripted, reversed(self._calls)
        )
        failed = len(list(last))
        lines = [_why_unused(reply, failed) for reply in unused]
        lines += [_why_waiting(reply) for reply in unused if reply in self._passed_over]
        return ["\n".join(["A scripted answer is unused.", *lines, *self.refusals()])] if lines else []
