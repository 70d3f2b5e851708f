"""The secrets that the environment and a cassette's calls have given away so far."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cuemark.llm import llm_calls
from cuemark.llm.calls import Call
from cuemark.matching.config.options import Options
from cuemark.secrets import looks, markers

if TYPE_CHECKING:
    from cuemark.secrets.redaction import Redactor


def tenant_digest(tenant: str) -> str:
    return "sha256:" + hashlib.sha256(tenant.encode()).hexdigest()[:32]


def hidden_tenant(tenant: str) -> str:
    """The stored name of a tenant that is named by its API key. A weak key gets no full digest."""
    return tenant_digest(tenant) if looks.is_strong(tenant) else markers.counted(tenant)


class CallSecrets:
    def __init__(self, options: Options, calls: Sequence[Call]) -> None:
        self._options, self._calls = options, calls
        self._unfinished: list[Call] = []
        self._seen = self._searched = 0
        self.of_children: frozenset[tuple[str, str]] = frozenset()  # variables of their environments
        self.held: dict[str, set[str]] = {}  # the redactor's; a plain replay reads it without making one

    def fresh(self) -> Redactor:
        """A redactor that knows only the user's rules. A plain replay does not load its module."""
        from cuemark.secrets.redaction import Redactor

        return Redactor(self._options.redact)

    @cached_property
    def known(self) -> Redactor:
        redactor = self.fresh()
        self.held = redactor.held
        return redactor

    def rewind(self, index: int) -> None:
        """The calls from `index` on have moved in the list, so read them again."""
        self._seen, self._searched = min(self._seen, index), min(self._searched, index)

    def redactor(self) -> Redactor:
        """The redactor, once it knows the secrets in the environment and in all calls so far."""
        redactor = self.known
        redactor.learn_own_environment()
        for name, value in self.of_children:
            redactor.learn_environment({name: value})
        new = self._calls[self._seen :]
        self._seen += len(new)
        waiting, self._unfinished = len(self._unfinished), [*self._unfinished, *new]
        unfinished = []
        for index, call in enumerate(self._unfinished):
            llm = llm_calls.has_model_content(call.request, call.endpoint)
            if index >= waiting:
                redactor.learn_credentials(call.request.headers)
                redactor.url(call.request.url, llm=llm)
            if call.replayed:
                continue
            if call.response.end_ms is None:
                unfinished.append(call)
            else:
                redactor.learn_response(call.response, llm=llm)
        self._unfinished = unfinished
        return redactor

    def redactor_for_messages(self) -> Redactor:
        """The same, once it also knows the secrets in the bodies of calls that matched as sent."""
        redactor = self.redactor()
        for call in self._calls[self._searched :]:
            redactor.learn_request(call.request, llm=llm_calls.has_model_content(call.request, call.endpoint))
            self._searched += 1
        return redactor
