"""The input tokens of scripted calls, from a cache that has also seen the test's other calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cuemark.prompt_cache.audit.steps import scope
from cuemark.prompt_cache.prompts import Prompt, PromptReader
from cuemark.prompt_cache.simulator import SimulatedCache
from cuemark.prompt_cache.token_estimate import TokenEstimate
from cuemark.providers.base import Body, Usage
from cuemark.providers.calls import Call


class _Provider:
    """What a provider holds for one tenant."""

    def __init__(self) -> None:
        self._cache = SimulatedCache()
        self._estimate = TokenEstimate()
        self._answered: list[tuple[Call, Prompt]] = []  # whose ids have not been read yet
        self._held: dict[str, Prompt] = {}  # by the id of a response or a thread

    def _with_held_history(self, prompt: Prompt) -> Prompt:
        for call, earlier in self._answered:
            self._held[str(call.api.response_id(call.events))] = earlier
            self._held[str(earlier.thread)] = earlier
        self._answered.clear()
        held = self._held.get(str(prompt.follows or prompt.thread))
        return prompt.after(held) if held else prompt

    def send(self, call: Call, prompt: Prompt) -> Usage:
        if prompt.follows or prompt.thread:
            prompt = self._with_held_history(prompt)
        self._answered.append((call, prompt))
        if not call.scripted and (counted := prompt.usage_of(call).input_tokens):  # for the provider's scale
            self._estimate = TokenEstimate([(prompt.offsets[-1], counted)])
        return self._cache.send(prompt, self._estimate)


class SimulatedUsage:
    """`calls` is the growing list of a test's calls."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._seen = calls, 0
        self._reader = PromptReader()
        self._providers: dict[tuple[str, ...], _Provider] = defaultdict(_Provider)

    def body_of(self, call: Call) -> object:
        """It shares its messages with those of earlier calls, so it must not be changed."""
        return self._reader.bodies.parse(call.request.body)

    def of(self, call: Call, body: Body, model: str) -> Usage:
        """For a call that is not in `calls` yet."""
        for earlier in self._calls[self._seen :]:
            if not earlier.scripted and earlier.response.is_ok and (prompt := self._reader.of_call(earlier)):
                self._providers[scope(earlier)].send(earlier, prompt)
        self._seen = len(self._calls)
        if prompt := self._reader.read(call.api, body, call.provider, model):
            return self._providers[scope(call)].send(call, prompt)
        return Usage(TokenEstimate().tokens(len(call.request.body)))
