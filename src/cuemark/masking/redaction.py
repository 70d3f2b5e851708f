"""Taking secrets out of requests, responses and messages.

A credential is first found by name: in a header, a URL, a body field or an environment variable.
From then on its value is replaced wherever it stands, model content included. So is anything in
the shape of a well-known key. Nothing else in model content changes.
"""

from __future__ import annotations

import base64
import binascii
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote

from cuemark.masking import secrets
from cuemark.masking.secrets import REDACTED
from cuemark.wire import edits, framing
from cuemark.wire.messages import Framing, Request, Response
from cuemark.wire.text import common_ends

_URL_WITH_QUERY = re.compile(r"https?://[^\s\"'<>\\?]{1,2000}+\?(?:[^\s\"'<>\\]|\\u0026)++")
_SIGNED = re.compile(
    r"(?:[?&]|\\u0026)(?:X-(?:Amz|Goog)-(?:Signature|Credential|Security-Token)|Signature|sig)=([^&\\]{16,})",
    re.I,
)
# OpenAI's 401 shows both ends of the key.
_MASKED_KEY = re.compile(r"(?<![\w-])[\w-]{3,12}\*{8,}\w{4}\b")


@dataclass(frozen=True)
class Rules:
    """The user's additions to the built-in rules."""

    headers: frozenset[str] = frozenset()  # in lower case
    fields: frozenset[str] = frozenset()  # squashed
    values: tuple[str | re.Pattern[str], ...] = ()
    functions: tuple[Callable[[str], str], ...] = ()


class Redactor:
    """Remembers the secrets that it has seen, and removes them."""

    def __init__(self, rules: Rules | None = None, environ: Mapping[str, str] | None = None) -> None:
        self._rules = rules = rules or Rules()
        self._patterns = [*secrets.SHAPES, *(v for v in rules.values if isinstance(v, re.Pattern))]
        self._values: frozenset[str] = frozenset()
        for value in rules.values:
            if isinstance(value, str):
                self._remember(value)
        self.learn_environment(environ or {})

    def _remember(self, value: str) -> None:
        if value not in self._values:
            escaped = json.dumps(value)[1:-1]
            as_bytes = value.encode(errors="replace")
            forms = {value, escaped, escaped.replace("/", "\\/"), quote(as_bytes, safe="")}
            self._values |= forms | {as_bytes.decode("latin-1")}

    def _learn(self, value: str) -> None:
        scheme, _, token = value.partition(" ")
        if re.fullmatch(r"bearer|basic|\S*(token|key|auth)", scheme, re.I):
            value = token.strip()
        if secrets.could_be_secret(value):
            self._remember(value)
        if scheme.lower() == "basic":
            try:
                self._learn(base64.b64decode(value).decode().partition(":")[2])
            except (binascii.Error, ValueError):
                return

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        for name, value in environ.items():
            if name.endswith("_CUSTOM_HEADERS"):
                for line in value.splitlines():
                    self._learn(line.partition(":")[2].strip())
            elif secrets.is_secret_variable(name, value):
                self._learn(value)

    def _is_secret_header(self, name: str) -> bool:
        return name in self._rules.headers or secrets.is_secret_header(name)

    def learn_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if name in self._rules.headers and len(value) >= 4:
                self._remember(value)
            if "cookie" in name:
                for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
                    if len(content := cookie.partition("=")[2]) >= 16:
                        self._learn(content)
            elif self._is_secret_header(name):
                self._learn(value)

    def _by_name(self, data: bytes, kind: Framing, llm: bool, *, is_data: bool = False) -> bytes:
        """`is_data` is for an ordinary API's answer, where `"authorization": "approved"` is no secret."""
        if not self._rules.fields and not secrets.may_have_fields(data):
            return data
        changes = {}

        def link(name: str, url: str) -> None:
            if secrets.scrub_url(url, self._rules.fields, llm=False)[1]:
                changes[name, url] = self.url(url, llm=False)

        for name, value in secrets.fields(framing.event(data, kind), self._rules.fields, llm=llm, links=link):
            is_plain_word = value.isalpha() and not secrets.could_be_secret(value)
            if not (is_data and is_plain_word and name.lower() in ("authorization", "secret")):
                changes[name, value] = REDACTED
            if name.lower() not in ("accept", "content-type", "user-agent"):
                self._learn(value)
        return edits.set_members(data, changes)

    def find(self, text: str) -> edits.Spans:
        """Where the secrets in `text` are."""
        spans = [match.span() for pattern in self._patterns for match in pattern.finditer(text) if match[0]]
        for value in self._values:
            at = text.find(value)
            while at >= 0:
                spans.append((at, at + len(value)))
                at = text.find(value, at + len(value))
        if "://" in text:
            for url in _URL_WITH_QUERY.finditer(text):
                spans += [match.span(1) for match in _SIGNED.finditer(text, *url.span())]
        if "********" in text:
            for match in _MASKED_KEY.finditer(text):
                start, end = match[0].partition("*")[0], match[0][-4:]
                if any(value.startswith(start) and value.endswith(end) for value in self._values):
                    spans.append(match.span())
        merged: list[tuple[int, int, str]] = []
        for start_at, end_at in sorted(spans):
            if merged and start_at < merged[-1][1]:
                start_at, end_at = merged[-1][0], max(end_at, merged.pop()[1])
            merged.append((start_at, end_at, REDACTED))
        return merged

    def _find_all(self, text: str) -> edits.Spans:
        if not self._rules.functions:
            return self.find(text)
        new = self.text(text)
        start, tail = common_ends(text, new)
        start = min(start, len(text) - 1)
        return [] if new == text or not text else [(start, len(text) - tail, new[start : len(new) - tail])]

    def text(self, text: str) -> str:
        text = edits.splice([text], self.find)[0]
        for function in self._rules.functions:
            text = function(text)
        return text

    def url(self, url: str, *, llm: bool) -> str:
        """`url` without the secrets that a name gives away, which are remembered."""
        url, found = secrets.scrub_url(url, self._rules.fields, llm=llm)
        for value in found:
            self._learn(value)
        return url

    def learn_body(self, body: bytes, *, llm: bool) -> bytes:
        """A JSON `body` without the secrets that a name gives away, which are remembered."""
        return self._by_name(body, "whole", llm)

    def request(self, request: Request, *, llm: bool) -> Request:
        """`request` without its secrets, which are remembered."""
        self.learn_headers(request.headers.items())
        url = self.url(request.url, llm=llm)
        body = request.body
        if request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            form, found = secrets.scrub_query(body.decode("latin-1"), self._rules.fields, llm=False)
            body = form.encode("latin-1")
            for value in found:
                self._learn(value)
        body = self.learn_body(body, llm=llm)
        headers = {
            name: self.text(value)
            for name, value in request.headers.items()
            if not self._is_secret_header(name)
        }
        text = body.decode(errors="surrogateescape")
        if (clean := self.text(text)) != text:  # or else share the bytes, which can be large
            body = clean.encode(errors="surrogateescape")
        return Request(request.method, self.text(url), headers, body)

    def rescrubbed(self, request: Request) -> Request:
        """A scrubbed request, without the values that were found to be secret since."""
        if not any(value.encode(errors="replace") in request.body for value in self._values):
            return request
        text = edits.splice([request.body.decode(errors="surrogateescape")], self.find)[0]
        return replace(request, body=text.encode(errors="surrogateescape"))

    def learn_response(self, response: Response, *, llm: bool) -> Response:
        """`response` without the secrets that a name gives away, which are remembered."""
        self.learn_headers(response.headers)
        kind = response.framing
        if kind == "eventstream":  # holds model output only
            return response
        if kind == "raw":
            body = self._by_name(response.body, kind, llm, is_data=not llm)
            if body == response.body:
                return response
            return replace(
                response, chunks=[body], offsets_ms=response.offsets_ms and response.offsets_ms[-1:]
            )
        return replace(
            response, chunks=[self._by_name(chunk, kind, llm, is_data=not llm) for chunk in response.chunks]
        )

    def response(self, response: Response, *, llm: bool) -> Response:
        """`response` without its secrets."""
        response = self.learn_response(response, llm=llm)
        headers = [
            (
                name,
                self.text(self.url(value, llm=llm) if "?" in value else value),
            )
            for name, value in response.headers
            if not self._is_secret_header(name)
        ]
        return edits.replace_text(replace(response, headers=headers), self._find_all)
