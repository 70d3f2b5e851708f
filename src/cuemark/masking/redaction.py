"""Taking secrets out of requests, responses and messages.

A credential is first found by name: in a header, a URL, a body field or an environment variable.
From then on its value is replaced wherever it stands, model content included. So is anything in
the shape of a well-known key. Nothing else in model content changes.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

from cuemark.masking import secrets
from cuemark.masking.finder import Finder, Part, without_scheme
from cuemark.masking.secrets import REDACTED
from cuemark.wire import edits
from cuemark.wire.messages import Request, Response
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


class Redactor(Finder):
    """Remembers the secrets that it has seen, and removes them."""

    def __init__(self, rules: Rules | None = None, environ: Mapping[str, str] | None = None) -> None:
        self._rules = rules = rules or Rules()
        super().__init__(rules.headers, rules.fields)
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
        token = without_scheme(value)
        if secrets.could_be_secret(token):
            self._remember(token)
        if value[:6].lower() == "basic ":
            with suppress(ValueError):
                self._learn(base64.b64decode(token).decode().partition(":")[2])

    def found(self, part: Part, name: str, value: str) -> None:
        if part == "header" and name in self._headers and len(value) >= 4:
            self._remember(value)
        if part != "header" or "cookie" not in name:  # each cookie is found by itself
            self._learn(value)

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        for name, value in environ.items():
            if name.endswith("_CUSTOM_HEADERS"):
                for line in value.splitlines():
                    self._learn(line.partition(":")[2].strip())
            elif secrets.is_secret_variable(name, value):
                self._learn(value)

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

    def request(self, request: Request, *, llm: bool) -> Request:
        """`request` without its secrets, which are remembered."""
        url, body = self.learn_request(request, llm=llm)
        headers = {
            name: self.text(value)
            for name, value in request.headers.items()
            if not self.is_secret_header(name)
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

    def response(self, response: Response, *, llm: bool) -> Response:
        """`response` without its secrets."""
        response = self.learn_response(response, llm=llm)
        headers = [(name, self.text(value)) for name, value in self.learn_links(response, llm=llm)]
        return edits.replace_text(replace(response, headers=headers), self._find_all)
