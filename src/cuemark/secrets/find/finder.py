"""Finding the secrets that a name gives away: in headers, cookies, URLs, forms and bodies.

A value whose own name says nothing may be a document in another format, and is then read as one.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from cuemark.secrets import looks, names, roles
from cuemark.secrets.find import cookies, key_shapes, subprotocols
from cuemark.secrets.find.bodies import BodyScanner, without_fields, without_model_content
from cuemark.secrets.markers import REDACTED
from cuemark.secrets.roles import Secret, SecretRole
from cuemark.wire import edits, framing, jsonio
from cuemark.wire.messages import Framing, Request, Response
from cuemark.wire.patterns import UUID
from cuemark.wire.text import as_utf8

# "other header": one whose name says nothing, so that it is judged by its value alone.
SecretPlace = Literal["header", "other header", "cookie", "url", "form", "field"]

_FORM = re.compile(rb"[\w.%\[\]-]++=[^\s&]*+(?:&[\w.%\[\]-]++=[^\s&]*+)*+")
_LINK = re.compile(r"[\w+.-]{1,20}://\S++")
_SYNTAX = re.compile(r"[=:<]")  # every format that names its values has one of these
_MAX_DEPTH = 4
_MIN_CODE_LENGTH = 20  # a shorter `code` or `key` in a link is a product's, unless a login redirects there


class SecretFinder(ABC):
    """Each method tells `found` of the secrets in its argument, and returns it without them.

    `headers` and `fields` are the user's additions to the built-in names.
    """

    def __init__(self, headers: Collection[str], fields: Collection[str]) -> None:
        self._headers = headers
        self._fields = fields
        self._ids: set[str] = set()
        self._reported = 0  # calls of `found`
        # What held nothing to report. That does not depend on which secrets are known.
        self._harmless_headers: set[tuple[str, str, bool]] = set()
        self._harmless_fields: dict[bool, bytes | None] = {}  # by `is_sent`; see `_with_model_content`
        self._harmless_bodies: set[tuple[tuple[bytes, ...], Framing, bool]] = set()

    @abstractmethod
    def found(self, part: SecretPlace, secret: Secret, *, is_sent: bool) -> str:
        """Returns what to write in its place."""

    def found_id(self, value: str) -> None:
        """A response gave this value as the id of a record."""
        self._ids.add(value)

    def found_number(self, value: int) -> int:
        """A field that `redact` names held this. Returns what to write in its place."""
        return 0

    def _hide(self, part: SecretPlace, secret: Secret, *, is_sent: bool) -> str:
        if REDACTED in secret.value:
            return REDACTED if secret.role == "named" else secret.value
        self._reported += 1
        return self.found(part, secret, is_sent=is_sent)

    def is_secret_header(self, name: str) -> bool:
        return name in self._headers or names.is_secret_header(name)

    def learn_credentials(self, headers: Mapping[str, str]) -> None:
        """Report the secrets in those of a request's headers that carry credentials."""
        for name, value in headers.items():
            if name == "cookie" and name not in self._headers:
                for label, content in cookies.pairs(value):
                    is_id = UUID.fullmatch(content) and not names.kind_of(label)
                    if cookies.is_secret(label, content) and not is_id:
                        self._hide("cookie", Secret(label, content.strip('"'), "slot"), is_sent=True)
            elif self.is_secret_header(name):
                role: SecretRole = "named" if name in self._headers else "slot"
                self._hide("header", Secret(name, value, role), is_sent=True)
            elif name == subprotocols.HEADER:
                for secret in subprotocols.tokens(value):
                    self._hide("header", secret, is_sent=True)

    def without_credentials(self, headers: Mapping[str, str]) -> dict[str, str]:
        """A request's headers without those that carry credentials. Cookies that are settings stay."""
        kept = {name: value for name, value in headers.items() if not self.is_secret_header(name)}
        is_redacted = "cookie" in self._headers or "set-cookie" in self._headers
        if not is_redacted and (settings := cookies.settings(headers.get("cookie", ""))):
            kept["cookie"] = settings
        return kept

    def _request_header(self, name: str, value: str, *, llm: bool) -> str:
        if (name, value, llm) in self._harmless_headers:
            return value
        reported, clean = self._reported, self._read_request_header(name, value, llm=llm)
        if self._reported == reported and clean == value:
            self._harmless_headers.add((name, value, llm))
        return clean

    def _read_request_header(self, name: str, value: str, *, llm: bool) -> str:
        token = looks.without_scheme(value)
        if name == "cookie":
            return value
        if role := roles.role_when_sent(names.kind_of(name), value):
            return self._hide("header", Secret(name, value, role), is_sent=True)
        body = BodyScanner(self._fields, llm=False, is_sent=True)
        if value.startswith("{"):  # a gateway's settings hold the keys of its providers
            return self._inside(name, value, replace(body, llm=llm), "header")
        if "://" in value:
            return self._link(name, value, body, "header")
        if (looks.is_mixed(token) or looks.is_short_code(token)) and not names.is_open_header(name):
            return self._hide("other header", Secret(name, value, "doubtful"), is_sent=True)
        return self._inside(name, value, body, "header")

    def _set_cookie(self, value: str) -> str:
        """A cookie keeps its name and its attributes."""
        cookie = value.partition(";")[0]
        label, _, content = cookie.partition("=") if "=" in cookie else ("", "", cookie)
        label, content = label.strip(), content.strip().strip('"')
        if not cookies.is_secret(label, content):
            return value
        role: SecretRole = "likely" if names.kind_of(label) or not UUID.fullmatch(content) else "doubtful"
        return value.replace(content, self._hide("cookie", Secret(label, content, role), is_sent=False), 1)

    def _response_header(self, name: str, value: str) -> str:
        if name.startswith("set-cookie"):
            return self._set_cookie(value)
        if role := roles.role_when_received(names.kind_of(name), value):
            return self._hide("header", Secret(name, value, role), is_sent=False)
        body = BodyScanner(self._fields, llm=False, is_sent=False)
        if value.startswith("{"):
            return self._inside(name, value, body, "header")
        return self._link(name, value, body, "header") if "=" in value else value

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
        inside = partial(self._parameter, body=BodyScanner(self._fields, llm=False, is_sent=True), part="url")
        return roles.scrub_url(url, self._fields, llm=llm, hide=hide, inside=inside)[0]

    def _link(self, name: str, text: str, body: BodyScanner, part: SecretPlace) -> str:
        """A URL in a field or a header. In a `Link` header, brackets are around it."""
        is_slot, is_login = body.llm and body.is_sent, part == "header" or "state=" in text
        inside = partial(self._parameter, body=replace(body, llm=False, depth=body.depth + 1), part=part)

        def hide(secret: Secret) -> str:
            is_short = len(secret.value) < _MIN_CODE_LENGTH and not is_login
            if secret.role == "doubtful" and not body.is_sent and (is_short or UUID.fullmatch(secret.value)):
                return secret.value
            role = "slot" if is_slot and secret.role == "likely" else secret.role
            return self._hide(part, Secret(name, secret.value, role), is_sent=body.is_sent)

        def scrubbed(match: re.Match[str]) -> str:
            url = match[0]
            if url.startswith(("http", "/")) and (is_slot or "@" not in url.partition("?")[0]):
                clean, values = roles.scrub_url(url, self._fields, llm=False, hide=hide, inside=inside)
                return clean if values or clean.partition("?")[2] != url.partition("?")[2] else url
            return url

        return re.sub(r"[^\s<>]+", scrubbed, text)

    def _spliced(
        self, text: str, found: Iterable[tuple[int, int, Secret]], body: BodyScanner, part: SecretPlace
    ) -> str:
        spans = [(start, end, self._hide(part, one, is_sent=body.is_sent)) for start, end, one in found]
        return edits.spliced(text, spans) if spans else text

    def _parameter(self, name: str, value: str, body: BodyScanner, part: SecretPlace) -> str:
        """A decoded parameter, scrubbed. The search of the whole text would miss a percent-encoded key."""
        value = self._inside(name, value, body, part)
        found = key_shapes.find(value, keeps_examples=not body.is_sent) if "://" in value else ()
        return self._spliced(value, roles.apart(found), body, part)

    def _inside(self, name: str, text: str, body: BodyScanner, part: SecretPlace) -> str:
        """A value, scrubbed as whatever format it is in."""
        if body.depth >= _MAX_DEPTH or not _SYNTAX.search(text):
            return text
        if _LINK.fullmatch(text) and (clean := self._link(name, text, body, part)) != text:
            return clean
        if (text.startswith("http") and _LINK.fullmatch(text)) or (body.llm and not body.is_sent):
            return text  # in a model's answer, a field that we do not know may be its output
        inner = replace(body, llm=body.llm and part == "header", depth=body.depth + 1)
        data = text.encode(errors="surrogatepass")
        if text.lstrip().startswith(("{", "[")) and (document := jsonio.parse(data)) is not None:
            return self._json(data, document, inner, part).decode(errors="surrogatepass")
        if "&" in text and ";" not in text and _FORM.fullmatch(data):
            return self._form(text, inner, part)
        return self._spliced(text, inner.in_text(text), inner, part)

    def _without_fields(self, data: bytes, body: BodyScanner, part: SecretPlace) -> bytes:
        def hide(value: str | int) -> str | int:
            if isinstance(value, int):
                return self.found_number(value)
            return self._hide(part, Secret("", value, "named"), is_sent=body.is_sent)

        text = without_fields(data.decode(errors="surrogateescape"), self._fields, hide, is_sent=body.is_sent)
        return text.encode(errors="surrogateescape")

    def _json(self, data: bytes, document: object, body: BodyScanner, part: SecretPlace) -> bytes:
        members, items = {}, {}
        for one in body.strings(document):
            if one.role:
                new = self._hide(part, Secret(one.name, one.value, one.role), is_sent=body.is_sent)
            else:
                new = self._inside(one.name, one.value, body, part)
                if not body.is_sent and len(one.value) >= 12 and names.is_id(one.name):
                    self.found_id(one.value)
            if new != one.value and one.is_item:
                items[one.value] = new
            elif new != one.value:
                members[one.name, one.value] = new
        if members or items:
            data = edits.set_items(edits.set_members(data, members), items)
        return self._without_fields(data, body, part) if self._fields else data

    def _with_model_content(self, data: bytes, document: object, body: BodyScanner) -> bytes:
        """Each turn repeats the tools, and each frame the answer's id. They are read only if they differ."""
        rest, reported = without_model_content(document), self._reported
        if rest and rest == self._harmless_fields.get(body.is_sent):
            return data
        clean = self._json(data, document, body, "field")
        if self._reported == reported and clean is data:
            self._harmless_fields[body.is_sent] = rest
        return clean

    def _form(self, text: str, body: BodyScanner, part: SecretPlace) -> str:
        hide = partial(self._hide, part, is_sent=body.is_sent)
        return roles.scrub_query(
            text, self._fields, hide, inside=partial(self._parameter, body=body, part=part)
        )

    def _body(self, data: bytes, body: BodyScanner, kind: Framing = "whole") -> bytes:
        if (document := framing.event(data, kind)) is not None:
            if body.llm and not self._fields:
                return self._with_model_content(data, document, body)
            return self._json(data, document, body, "field")
        if _FORM.fullmatch(form := data.rstrip()):
            return self._form(form.decode("latin-1"), body, "form").encode("latin-1") + data[len(form) :]
        if body.llm or (text := as_utf8(data)) is None or not (found := body.in_text(text)):
            return data
        return self._spliced(text, found, body, "field").encode()

    def learn_request(self, request: Request, *, llm: bool) -> Request:
        self.learn_credentials(request.headers)
        url = self.url(request.url, llm=llm)
        body = self._body(request.body, BodyScanner(self._fields, llm, is_sent=True))
        headers = {
            name: self._request_header(name, value, llm=llm)
            for name, value in self.without_credentials(request.headers).items()
        }
        return Request(request.method, url, headers, body)

    def learn_response(self, response: Response, *, llm: bool) -> Response:
        response = replace(response, headers=self.response_headers(response.headers))
        key, reported = (tuple(response.chunks), response.framing, llm), self._reported
        if key in self._harmless_bodies:
            return response
        clean = self._response_body(response, llm=llm)
        if self._reported == reported and clean.chunks == response.chunks:
            self._harmless_bodies.add(key)
        return clean

    def _response_body(self, response: Response, *, llm: bool) -> Response:
        kind, body = response.framing, BodyScanner(self._fields, llm, is_sent=False)
        if kind == "eventstream":  # holds model output only
            if not self._fields:
                return response
            edit = partial(self._without_fields, body=body, part="field")
            return replace(response, chunks=[edits.edit_frame(one, kind, edit) for one in response.chunks])
        if kind != "raw":
            return replace(response, chunks=[self._body(chunk, body, kind) for chunk in response.chunks])
        data = self._body(response.body, body)
        if data == response.body:
            return response
        return replace(response, chunks=[data], offsets_ms=response.offsets_ms and response.offsets_ms[-1:])
