"""The secrets that a cassette holds: what recording would have removed, less the placeholders."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuemark.llm import llm_calls
from cuemark.llm.calls import Call
from cuemark.secrets import looks, parameter_ids, value_search
from cuemark.secrets.find import cookies, key_shapes
from cuemark.secrets.find.finder import SecretFinder, SecretPlace
from cuemark.secrets.redaction import Redactor
from cuemark.secrets.roles import Rules, Secret
from cuemark.wire import jsonio, patterns

_PLACES: dict[SecretPlace, str] = {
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


class _NamedSecrets(SecretFinder):
    """The secrets that a name gives away, and the JWTs that a request quotes."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules.headers, rules.fields)
        self._places: dict[str, str] = {}

    def places(self, call: Call) -> dict[str, str]:
        """Each secret in `call`, with its first place."""
        self._places = {}
        llm = llm_calls.has_model_content(call.request, call.endpoint)
        self.learn_request(call.request, llm=llm)
        self.learn_response(call.response, llm=llm)
        for token in key_shapes.JWT.findall(call.request.body.decode("latin-1")):
            self._places.setdefault(token, "the request's body")
        return self._places

    def found(self, part: SecretPlace, secret: Secret, *, is_sent: bool) -> str:
        name, value = secret.name, looks.credential_in(secret.value)
        grants_nothing = cookies.OF_THE_NETWORK.fullmatch(name) or name.startswith("access-control-")
        is_harmless = part in ("header", "cookie") and name not in self._headers and grants_nothing
        is_id = secret.role == "doubtful" and (value in self._ids or patterns.UUID.fullmatch(value))
        is_secret = looks.is_distinctive(value) and not looks.is_placeholder(value)
        if part in _PLACES and is_secret and not is_harmless and not is_id:
            place = _PLACES[part].format(side="request" if is_sent else "response", name=name)
            self._places.setdefault(value, place)
        return secret.value


def _texts(call: Call) -> Iterator[tuple[str, str]]:
    request, response = call.request, call.response
    yield "the URL", request.url
    yield "the request's headers", "\n".join(request.headers.values())
    yield "the request's body", request.body.decode(errors="replace")
    yield "the earlier request's body", call.context.earlier_body
    yield "the response's headers", "\n".join(value for _, value in response.headers)
    yield "the response's body", response.body.decode(errors="replace")
    if len(response.chunks) > 1:  # deltas may split a secret
        arguments = jsonio.dump([tool.arguments for tool in call.tool_calls]).decode()
        yield "the response's body", f"{call.text}\n{arguments}"


def in_names(path: Path, tests: Mapping[str, list[int]], rules: Rules) -> list[Leak]:
    """`tests` has the calls of each test that the file at `path` lists."""
    names = [(test, calls[0], "its test's parameter id") for test, calls in tests.items() if calls]
    return [
        Leak(call, place, len(parameter_ids.of(name)))
        for name, call, place in [(path.name, 0, "the file's name"), *names]
        if parameter_ids.has_secret(name, rules)
    ]


def find(calls: Sequence[Call], rules: Rules) -> list[Leak]:
    """Each secret once. The values of this environment's secret variables count as secrets."""
    redactor, finder = Redactor(rules, os.environ), _NamedSecrets(rules)
    seen: dict[str, Leak] = {}
    for index, call in enumerate(calls):
        named = finder.places(call)
        for value, place in named.items():
            seen.setdefault(value, Leak(index, place, len(value)))
        told = "\n".join(named)
        for place, text in _texts(call):
            for start, end, _ in redactor.find(text):
                value = text[start:end]
                is_new = not any(one in seen or one in told for one in value_search.readings(value))
                if is_new and (value in rules.values or not looks.is_placeholder(value)):
                    seen[value] = Leak(index, place, len(value))
    return list(seen.values())
