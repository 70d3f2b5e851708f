"""The secrets that the environment and a cassette's calls have given away so far."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property

from cuemark.config.options import Options
from cuemark.masking.redaction import Redactor
from cuemark.providers import llm_calls
from cuemark.providers.calls import Call


class CallSecrets:
    def __init__(self, options: Options, calls: Sequence[Call]) -> None:
        self._options, self._calls = options, calls
        self._learned: set[int] = set()
        self._first_open = self._searched = 0

    @cached_property
    def known(self) -> Redactor:
        return Redactor(self._options.redact)

    def redactor(self) -> Redactor:
        """The redactor, once it knows the secrets in the environment and in all calls so far."""
        self.known.learn_environment(os.environ)
        waiting = False
        for index in range(self._first_open, len(self._calls)):
            call = self._calls[index]
            if index not in self._learned:
                self.known.learn_headers(call.request.headers.items())
                self.known.url(call.request.url, llm=llm_calls.has_model_content(call.request, call.endpoint))
                if call.replayed or call.response.end_ms is not None:
                    self._learned.add(index)
                    if not call.replayed:
                        self.known.learn_response(
                            call.response, llm=llm_calls.has_model_content(call.request, call.endpoint)
                        )
                else:
                    waiting = True
            if not waiting:
                self._first_open = index + 1
        return self.known

    def redactor_for_messages(self) -> Redactor:
        """The same, once it also knows the secrets in the bodies of calls that matched as sent."""
        redactor = self.redactor()
        for call in self._calls[self._searched :]:
            redactor.learn_body(
                call.request.body, llm=llm_calls.has_model_content(call.request, call.endpoint)
            )
            self._searched += 1
        return redactor
