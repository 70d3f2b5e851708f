"""Finding the secrets that a name gives away: in headers, cookies, URLs, forms and bodies."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from cuemark.masking import looks, names, secrets
from cuemark.masking.bodies import Body
from cuemark.masking.markers import REDACTED
from cuemark.masking.secrets import Role, Secret
from cuemark.wire import edits, framing
from cuemark.wire.messages import Framing, Request, Response
from cuemark.wire.text import as_utf8

# "other header": one whose name says nothing, so that only its value's look speaks.
Part = Literal["header", "other header", "cookie", "url", "form", "field"]

_FORM = re.compile(rb"[\w.%\[\]-]++=[^\s&]*+(?:&[\w.%\[\]-]++=[^\s&]*+)*+")
_LINK = re.compile(r"[\w+.-]{1,20}://\S++")


def _is_secret_cookie(name: str, value: str) -> bool:
    is_telling = names.kind_of(name) or re.search(r"(?i)sess|sid|auth", name.rpartition(".")[2])
    return looks.is_mixed(value) or bool(is_telling and looks.is_distinctive(value) and "%2F%2F" not in value)


class Finder(ABC):
    """Each method tells `found` of the secrets in its argument, and returns it without them.

    `headers` and `fields` are the user's additions to the built-in names.
    """

    def __init__(self, headers: Collection[str], fields: Collection[str]) -> None:
        self._headers = headers
        self._fields = fields

    @abstractmethod
    def found(self, part: Part, secret: Secret, *, is_sent: bool) -> str:
        """Returns what to write in its place."""

    @abstractmethod
    def found_id(self, value: str) -> None:
        """A response gave this value as the id of a record."""

    def _hide(self, part: Part, secret: Secret, *, is_sent: bool) -> str:
        if REDACTED in secret.value:
            return REDACTED if secret.role == "named" else secret.value
        return self.found(part, secret, is_sent=is_sent)

    def is_secret_header(self, name: str) -> bool:
        return name in self._headers or names.is_secret_header(name)

    def learn_credentials(self, headers: Mapping[str, str]) -> None:
        """Of a request's headers, those that are there to carry credentials."""
        for name, value in headers.items():
            if name == "cookie" and name not in self._headers:
                for cookie in value.split(";"):
                    label, _, content = cookie.strip().partition("=")
                    is_id = looks.UUID.fullmatch(content) and not names.kind_of(label)
                    if _is_secret_cookie(label, content) and not is_id:
                        self._hide("cookie", Secret(label, content.strip('"'), "slot"), is_sent=True)
            elif self.is_secret_header(name):
                role: Role = "named" if name in self._headers else "slot"
                self._hide("header", Secret(name, value, role), is_sent=True)

    def _request_header(self, name: str, value: str) -> str:
        token = looks.without_scheme(value)
        if role := secrets.role_when_sent(names.kind_of(name), value):
            return self._hide("header", Secret(name, value, role), is_sent=True)
        if "://" in value:
            return self._link(name, value, "header", is_sent=True)
        if (
            (looks.is_mixed(token) or looks.is_short_code(token))
            and not names.is_open_header(name)
            and not value.startswith("{")
        ):
            return self._hide("other header", Secret(name, value, "doubtful"), is_sent=True)
        return value

    def _set_cookie(self, value: str) -> str:
        """A cookie keeps its name and its attributes."""
        cookie = value.partition(";")[0]
        label, _, content = cookie.partition("=") if "=" in cookie else ("", "", cookie)
        label, content = label.strip(), content.strip().strip('"')
        if not _is_secret_cookie(label, content):
            return value
        role: Role = "likely" if names.kind_of(label) or not looks.UUID.fullmatch(content) else "doubtful"
        return value.replace(content, self._hide("cookie", Secret(label, content, role), is_sent=False), 1)

    def _response_header(self, name: str, value: str) -> str:
        if name.startswith("set-cookie"):
            return self._set_cookie(value)
        if role := secrets.role_when_received(names.kind_of(name), value):
            return self._hide("header", Secret(name, value, role), is_sent=False)
        return self._link(name, value, "header", is_sent=False) if "=" in value else value

    def response_headers(self, headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        kept = []
        for name, value in headers:
            if name in self._headers:
                self._hide("header", Secret(name, value, "named"), is_sent=False)
            else:
                kept.append((name, self._response_header(name, value)))
        return kept

    def url(self, url: str, *, llm: bool) -> str:
        hide = partial(self._hide, "url", is_sent=True)
        return secrets.scrub_url(url, self._fields, llm=llm, hide=hide)[0]

    def _link(self, name: str, text: str, part: Part, *, is_sent: bool, is_slot: bool = False) -> str:
        """A URL in a field or a header. In a `Link` header, brackets are around it."""

        def hide(secret: Secret) -> str:
            is_open = secret.role == "doubtful" and not is_sent and looks.UUID.fullmatch(secret.value)
            role = "slot" if is_slot and secret.role == "likely" else secret.role
            return (
                secret.value
                if is_open
                else self._hide(part, Secret(name, secret.value, role), is_sent=is_sent)
            )

        def scrubbed(match: re.Match[str]) -> str:
            url = match[0]
            is_web = url.startswith(("http", "/")) and (is_slot or "@" not in url.partition("?")[0])
            clean, values = (
                secrets.scrub_url(url, self._fields, llm=False, hide=hide) if is_web else (url, [])
            )
            return clean if values else url

        return re.sub(r"[^\s<>]+", scrubbed, text)

    def _json(self, data: bytes, document: object, body: Body) -> bytes:
        changes = {}
        for name, value, role in body.strings(document):
            new = value
            if role:
                new = self._hide("field", Secret(name, value, role), is_sent=body.is_sent)
            elif _LINK.fullmatch(value):
                new = self._link(
                    name, value, "field", is_sent=body.is_sent, is_slot=body.llm and body.is_sent
                )
            elif not body.is_sent and names.is_id(name) and len(value) >= 12:
                self.found_id(value)
            if new != value:
                changes[name, value] = new
        return edits.set_members(data, changes)

    def _body(self, data: bytes, body: Body, kind: Framing = "whole") -> bytes:
        if (document := framing.event(data, kind)) is not None:
            return self._json(data, document, body)
        if _FORM.fullmatch(data.rstrip()):
            hide = partial(self._hide, "form", is_sent=body.is_sent)
            form = data.rstrip()
            clean = secrets.scrub_query(form.decode("latin-1"), self._fields, hide)
            return clean.encode("latin-1") + data[len(form) :]
        if body.llm or (text := as_utf8(data)) is None:
            return data
        spans = [
            (start, end, self._hide("field", secret, is_sent=body.is_sent))
            for start, end, secret in body.in_text(text)
        ]
        return edits.spliced(text, spans).encode() if spans else data

    def learn_request(self, request: Request, *, llm: bool) -> Request:
        self.learn_credentials(request.headers)
        url = self.url(request.url, llm=llm)
        body = self._body(request.body, Body(self._fields, llm, is_sent=True))
        headers = {
            name: self._request_header(name, value)
            for name, value in request.headers.items()
            if not self.is_secret_header(name)
        }
        return Request(request.method, url, headers, body)

    def learn_response(self, response: Response, *, llm: bool) -> Response:
        response = replace(response, headers=self.response_headers(response.headers))
        kind, body = response.framing, Body(self._fields, llm, is_sent=False)
        if kind == "eventstream":  # holds model output only
            return response
        if kind != "raw":
            return replace(response, chunks=[self._body(chunk, body, kind) for chunk in response.chunks])
        data = self._body(response.body, body)
        if data == response.body:
            return response
        return replace(response, chunks=[data], offsets_ms=response.offsets_ms and response.offsets_ms[-1:])
