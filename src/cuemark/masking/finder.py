"""Finding the secrets that a name gives away: in headers, cookies, URLs, forms and JSON fields."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal

from cuemark.masking import secrets
from cuemark.wire import edits, framing
from cuemark.wire.messages import Framing, Request, Response

Part = Literal["header", "cookie", "url", "form", "field"]

_SCHEME = re.compile(r"bearer|basic|\S*(token|key|auth)", re.I)


def without_scheme(value: str) -> str:
    """The token in a value such as `Bearer <token>`."""
    scheme, _, token = value.partition(" ")
    return token.strip() if _SCHEME.fullmatch(scheme) else value


class Finder(ABC):
    """Each method tells `found` of the secrets in its argument, and returns it without them if it can.

    `headers` and `fields` are the user's additions to the built-in names.
    """

    def __init__(self, headers: Collection[str], fields: Collection[str]) -> None:
        self._headers = headers
        self._fields = fields

    @abstractmethod
    def found(self, part: Part, name: str, value: str) -> None:
        """`value` is as it was sent, so it may have a scheme or be a placeholder."""

    def is_secret_header(self, name: str) -> bool:
        return name in self._headers or secrets.is_secret_header(name)

    def learn_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if self.is_secret_header(name):
                self.found("header", name, value)
            if "cookie" in name:
                for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
                    label, _, content = cookie.partition("=")
                    if len(content) >= 16:
                        self.found("cookie", label.strip(), content)

    def url(self, url: str, *, llm: bool, part: Part = "url", name: str = "") -> str:
        url, values = secrets.scrub_url(url, self._fields, llm=llm)
        for value in values:
            self.found(part, name, value)
        return url

    def learn_body(self, body: bytes, *, llm: bool, kind: Framing = "whole", is_data: bool = False) -> bytes:
        """`is_data` is for an ordinary API's answer, where `"authorization": "approved"` is no secret."""
        if not self._fields and not secrets.may_have_fields(body):
            return body
        changes = {}

        def link(name: str, url: str) -> None:
            if secrets.scrub_url(url, self._fields, llm=False)[1]:
                changes[name, url] = self.url(url, llm=False, part="field", name=name)

        for name, value in secrets.fields(framing.event(body, kind), self._fields, llm=llm, links=link):
            is_plain_word = value.isalpha() and not secrets.could_be_secret(value)
            if not (is_data and is_plain_word and name.lower() in ("authorization", "secret")):
                changes[name, value] = secrets.REDACTED
            if name.lower() not in ("accept", "content-type", "user-agent"):
                self.found("field", name, value)
        return edits.set_members(body, changes)

    def learn_request(self, request: Request, *, llm: bool) -> tuple[str, bytes]:
        """Returns the URL and the body."""
        self.learn_headers(request.headers.items())
        url, body = self.url(request.url, llm=llm), request.body
        if request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            form, values = secrets.scrub_query(body.decode("latin-1"), self._fields, llm=False)
            body = form.encode("latin-1")
            for value in values:
                self.found("form", "", value)
        return url, self.learn_body(body, llm=llm)

    def learn_response(self, response: Response, *, llm: bool) -> Response:
        self.learn_headers(response.headers)
        kind = response.framing
        if kind == "eventstream":  # holds model output only
            return response
        if kind != "raw":
            chunks = [
                self.learn_body(chunk, llm=llm, kind=kind, is_data=not llm) for chunk in response.chunks
            ]
            return replace(response, chunks=chunks)
        body = self.learn_body(response.body, llm=llm, is_data=not llm)
        if body == response.body:
            return response
        return replace(response, chunks=[body], offsets_ms=response.offsets_ms and response.offsets_ms[-1:])

    def learn_links(self, response: Response, *, llm: bool) -> list[tuple[str, str]]:
        """The response's headers that are not secret themselves. A URL in one may hold a secret."""
        return [
            (name, self.url(value, llm=llm, part="header", name=name) if "?" in value else value)
            for name, value in response.headers
            if not self.is_secret_header(name)
        ]
