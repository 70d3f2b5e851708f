"""Which of its provider's rules a request breaks."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from cuemark.llm import prices
from cuemark.llm.apis.common.base import Api, Body
from cuemark.llm.apis.common.rules import OVERFLOW, RequestView, Rule
from cuemark.llm.apis.openai_chat import OpenAIChat
from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.calls import Call
from cuemark.llm.conversation.layout import Layout
from cuemark.llm.conversation.tokens import BYTES_PER_TOKEN
from cuemark.llm.conversation.values import Stop
from cuemark.llm.endpoints import Endpoint
from cuemark.llm.generations import answer_of
from cuemark.llm.keys import keyed_lists
from cuemark.wire.text import one_line

_LONG_BYTES = 32_000  # a shorter request fits any window, so the list of models is not loaded for it
# Each match is at least one token: a word, a piece of a very long one, or the mark that ends a clause.
_TOKEN = r"[^\W_]{1,16}|[.,](?=\s)"
_LONG_CONTEXT, _LONG_WINDOW = "context-1m", 1_000_000  # a beta of Claude's
_USUAL_WINDOW = 128_000


class Breach(NamedTuple):
    rule: Rule
    provider: str
    facts: Body

    @property
    def message(self) -> str:
        return self.rule.message.format_map(self.facts)

    @property
    def param(self) -> str | None:
        return self.rule.param and self.rule.param.format_map(self.facts)

    def __str__(self) -> str:
        return f"{self.provider}'s rule {self.rule.name}: {one_line(self.message, 400)}"


def _provider(endpoint: Endpoint, model: str) -> str:
    """A loopback URL without a name stands in for the API's maker, if the model is the maker's own."""
    maker, models = endpoint.api.maker
    stands_in = endpoint.loopback and not endpoint.known and maker and re.search(models, model)
    return maker if stands_in else endpoint.provider


@lru_cache(maxsize=256)
def _rules(api: Api, provider: str, model: str, is_named: bool) -> list[Rule]:
    rules = (rule for rule in api.rules() if is_named or not rule.named_only)
    return [rule for rule in rules if provider in rule.providers and re.search(rule.models, model)]


def overflow_at(api: Api, provider: str) -> Breach:
    """What a prompt that is too long gets. A server that copies an API has the words of its maker."""
    rules = [rule for rule in (*api.rules(), *OpenAIChat().rules()) if rule.name == OVERFLOW]
    own = (rule for rule in api.rules() if rule.name == OVERFLOW and provider in rule.providers)
    return Breach(next(own, rules[0]), provider, {"tokens": _USUAL_WINDOW + 1000, "window": _USUAL_WINDOW})


def _fewest_tokens(call: Call) -> int:
    """Media, reasoning and tools count for nothing."""
    texts = [call.system]
    for message in call.messages:
        texts += [message.text, *(result.text for result in message.tool_results)]
    return re.subn(_TOKEN, "", " ".join(texts))[1]


@dataclass
class _Passed:
    """The latest request to a model that broke no rule."""

    settings: Body = field(default_factory=dict)
    history: list[Any] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)  # of the beginnings of it that passed as requests
    fits_bytes: int = 0  # up to this size, a request that goes on from it is within the window

    def start_of(self, settings: Body, history: list[Any]) -> int:
        """How much of `history` needs no second look."""
        shorter = min(len(history), len(self.history))
        same = shorter
        if history[:shorter] != self.history[:shorter]:
            same = next(compress(count(), map(ne, history, self.history)))
        while self.ends and (self.ends[-1] > same or settings != self.settings):
            self.ends.pop()
        self.fits_bytes *= bool(self.ends)
        return self.ends[-1] if self.ends else 0


class RuleChecker:
    """An agent sends its whole history on each turn, and only what is new is checked."""

    def __init__(self) -> None:
        self._passed: dict[tuple[Api, str, str], _Passed] = {}
        self._unread: list[Call] = []
        self._open_calls: dict[str | None, list[str]] = {}  # by the id of an answer

    def hold(self, answered: Call) -> None:
        """As the provider does, for a request that names this answer in place of a history."""
        self._unread.append(answered)

    def _calls_left_open(self, answer_id: str) -> list[str]:
        for answer in map(answer_of, self._unread):
            if answer.stop is Stop.TOOL_CALLS:
                self._open_calls[answer.id] = [str(call.id) for call in answer.tool_calls]
        self._unread.clear()
        return self._open_calls.get(answer_id, [])

    def breaches(self, call: Call, body: Body) -> list[Breach]:
        """One for each rule that `call` breaks. `body` is its JSON, which must not change afterwards."""
        api, model = call.endpoint.api, call.endpoint.model_of(body)
        provider = _provider(call.endpoint, model)
        if not (rules := _rules(api, provider, model, call.endpoint.known)):
            return []
        name = next((name for name in DIALECT.history if isinstance(body.get(name), list)), "")
        history, settings = body[name] if name else [], body | {name: None}
        passed = self._passed.setdefault((api, provider, model), _Passed())
        layout = api.layout(body, provider, model)
        start = passed.start_of(settings, history)
        asked = RequestView(
            body,
            call.request.body,
            history,
            start,
            is_continued=bool(layout and (layout.follows or layout.thread or layout.rules.reads_stored)),
            open_calls=self._calls_left_open(str(layout.follows)) if layout and layout.follows else [],
            illegal_ids=keyed_lists.refused_ids({name: history[start:]}, api.legal_id(provider)),
            overflow=_overflow(call, layout, provider, model, passed),
        )
        whole = asked._replace(start=0)  # the new part may rest on the old, so the whole decides
        if any(_broken(rules, provider, asked)) and (found := list(_broken(rules, provider, whole))):
            return found
        passed.settings, passed.history = settings, history
        passed.ends.append(len(history))
        return []


def _broken(rules: list[Rule], provider: str, asked: RequestView) -> Iterator[Breach]:
    for rule in rules:
        if (facts := next(iter(rule.test(asked)), None)) is not None:
            yield Breach(rule, provider, facts)


def _overflow(call: Call, layout: Layout | None, provider: str, model: str, passed: _Passed) -> Body | None:
    request, size = call.request, len(call.request.body)
    if size < max(_LONG_BYTES, passed.fits_bytes) or not layout or layout.rules.server_edits:
        return None
    window = prices.context_window(call.endpoint.named(provider), call.endpoint.api.model_name(model))
    if not window or size // BYTES_PER_TOKEN <= window:
        passed.fits_bytes = window * BYTES_PER_TOKEN if window else sys.maxsize
        return None
    if _LONG_CONTEXT in request.headers.get("anthropic-beta", "") or _LONG_CONTEXT.encode() in request.body:
        window = max(window, _LONG_WINDOW)
    tokens = _fewest_tokens(call)
    passed.fits_bytes = size + window - tokens if tokens <= window else 0
    return {"tokens": tokens, "window": window} if tokens > window else None


def breaches_of(call: Call) -> list[Breach]:
    endpoint, body = call.endpoint, call.request.json
    if not isinstance(body, dict) or not endpoint.api.generates(endpoint.path, endpoint.model or "", body):
        return []
    return RuleChecker().breaches(call, body)
