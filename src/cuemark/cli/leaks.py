"""The secrets that a cassette holds: what recording would have removed, less the stand-ins."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cuemark.masking import placeholders, secrets
from cuemark.masking.redaction import Redactor, Rules
from cuemark.providers import llm_calls
from cuemark.providers.calls import Call
from cuemark.wire import jsonio
from cuemark.wire.messages import Headers

# Bot management and load balancers set these on every answer. They grant nothing.
_HARMLESS_COOKIE = re.compile(r"__cf_bm|_cfuvid|__cflb|AWSALB\w*|ARRAffinity\w*")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|key) +(.*)|AWS4-\S+ +Credential=([^/,]*).*")
_NOT_CREDENTIALS = ("accept", "content-type", "user-agent")


@dataclass(frozen=True, slots=True)
class Leak:
    """Where a secret first stands. It holds no part of the secret."""

    call: int
    place: str
    characters: int


def _in_headers(side: str, headers: Headers, rules: Rules) -> Iterator[tuple[str, str]]:
    for name, value in headers:
        if name in ("cookie", "set-cookie"):
            for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
                label, _, content = cookie.strip().partition("=")
                if len(content) >= 16 and not _HARMLESS_COOKIE.fullmatch(label):
                    yield f"a cookie in the {side}", content
        elif name in rules.headers or (
            secrets.is_secret_header(name) and not name.startswith("access-control-")
        ):
            scheme = _SCHEME.fullmatch(value)
            yield f"the {side} header {name}", (scheme[1] or scheme[2] or "") if scheme else value


def _in_fields(document: object, rules: Rules, llm: bool) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []

    def link(name: str, url: str) -> None:
        found.extend((name, value) for value in secrets.scrub_url(url, rules.fields, llm=False)[1])

    return [*secrets.fields(document, rules.fields, llm=llm, links=link), *found]


def _by_name(call: Call, rules: Rules) -> Iterator[tuple[str, str]]:
    request, response = call.request, call.response
    llm = llm_calls.has_model_content(request, call.endpoint)
    yield from _in_headers("request", list(request.headers.items()), rules)
    yield from _in_headers("response", response.headers, rules)
    for value in secrets.scrub_url(request.url, rules.fields, llm=llm)[1]:
        yield "the URL", value
    for name, link in response.headers:
        for value in secrets.scrub_url(link, rules.fields, llm=llm)[1] if "?" in link else ():
            yield f"the response header {name}", value
    if request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        for value in secrets.scrub_query(request.body.decode("latin-1"), rules.fields, llm=False)[1]:
            yield "the request's form", value
    # Between its first and last events a model's stream holds only what the model writes.
    events = call.events[:1] + call.events[1:][-1:] if llm and not rules.fields else call.events
    for side, document in (("request", request.json), ("response", events)):
        for name, value in _in_fields(document, rules, llm):
            if name.lower() not in _NOT_CREDENTIALS:
                yield f"the {side} field {name}", value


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
        named = []
        for place, value in _by_name(call, rules):
            if secrets.could_be_secret(value) and not placeholders.is_stand_in(value):
                seen.setdefault(value, Leak(index, place, len(value)))
                named.append(value)
        told = "\n".join(named)
        for place, text in _texts(call):
            for start, end, _ in redactor.find(text):
                value = text[start:end]
                is_new = value not in seen and value not in told
                if is_new and (value in rules.values or not placeholders.is_stand_in(value)):
                    seen[value] = Leak(index, place, len(value))
    return list(seen.values())
