"""The secrets that a cassette holds: what recording would have removed, less the placeholders."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cuemark.masking import placeholders, secrets
from cuemark.masking.finder import Finder, Part, without_scheme
from cuemark.masking.redaction import Redactor, Rules
from cuemark.providers import llm_calls
from cuemark.providers.calls import Call
from cuemark.wire import jsonio

# The cookies of bot management and load balancers, and CORS headers. They grant nothing.
_HARMLESS = re.compile(r"__cf_bm|_cfuvid|__cflb|AWSALB\w*|ARRAffinity\w*|access-control-.*")
_AWS_KEY_ID = re.compile(r"(?i)AWS4-\S+ +Credential=([^/,]*)")
_PLACES: dict[Part, str] = {
    "header": "the {side} header {name}",
    "cookie": "a cookie in the {side}",
    "url": "the URL",
    "form": "the request's form",
    "field": "the {side} field {name}",
}


@dataclass(frozen=True, slots=True)
class Leak:
    """Where a secret first stands. It holds no part of the secret."""

    call: int
    place: str
    characters: int


class _NamedSecrets(Finder):
    """The secrets in one call that a name gives away, each with its first place."""

    def __init__(self, call: Call, rules: Rules) -> None:
        super().__init__(rules.headers, rules.fields)
        self.places: dict[str, str] = {}
        llm = llm_calls.has_model_content(call.request, call.endpoint)
        self._side = "request"
        self.learn_request(call.request, llm=llm)
        self._side = "response"
        self.learn_response(call.response, llm=llm)
        self.learn_links(call.response, llm=llm)

    def found(self, part: Part, name: str, value: str) -> None:
        if part in ("header", "cookie") and name not in self._headers and _HARMLESS.fullmatch(name):
            return
        if part == "header" and name in ("cookie", "set-cookie"):  # each cookie is found by itself
            return
        value = signed[1] if (signed := _AWS_KEY_ID.match(value)) else without_scheme(value) or value
        if secrets.could_be_secret(value) and not placeholders.is_placeholder(value):
            self.places.setdefault(value, _PLACES[part].format(side=self._side, name=name))


def _texts(call: Call) -> Iterator[tuple[str, str]]:
    request, response = call.request, call.response
    yield "the URL", request.url
    yield "the request's headers", "\n".join(request.headers.values())
    yield "the request's body", request.body.decode(errors="replace")
    yield "the response's headers", "\n".join(value for _, value in response.headers)
    yield "the response's body", response.body.decode(errors="replace")
    if len(response.chunks) > 1:  # deltas may split a secret
        arguments = jsonio.dump([tool.arguments for tool in call.tool_calls]).decode()
        yield "the response's body", f"{call.text}\n{arguments}"


def find(calls: Sequence[Call], rules: Rules) -> list[Leak]:
    """Each secret once. The values of this environment's secret variables count as secrets."""
    redactor = Redactor(rules, os.environ)
    seen: dict[str, Leak] = {}
    for index, call in enumerate(calls):
        named = _NamedSecrets(call, rules).places
        for value, place in named.items():
            seen.setdefault(value, Leak(index, place, len(value)))
        told = "\n".join(named)
        for place, text in _texts(call):
            for start, end, _ in redactor.find(text):
                value = text[start:end]
                is_new = value not in seen and value not in told
                if is_new and (value in rules.values or not placeholders.is_placeholder(value)):
                    seen[value] = Leak(index, place, len(value))
    return list(seen.values())
