"""Taking secrets out of requests, responses and messages.

A secret is first found by name: in a header, a URL, a body or an environment variable. From then on
its value is replaced wherever it occurs, model content included. So is anything in the shape of a
well-known key. Nothing else in model content changes, and scrubbing again changes nothing.

A value keeps the marker that it got first, so that a token which a response hands out is the same
text in the request that sends it back, also under a later cassette of the run.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal

from cuemark.secrets import looks, markers, value_search
from cuemark.secrets.excerpts import SeenPieces
from cuemark.secrets.find import environment, key_shapes
from cuemark.secrets.find.bodies import BodyScanner
from cuemark.secrets.find.finder import SecretFinder, SecretPlace
from cuemark.secrets.handed_out import HandedOut
from cuemark.secrets.markers import COUNTED, CREDENTIAL, REDACTED, Markers
from cuemark.secrets.roles import PLACEHOLDER, Rules, Secret
from cuemark.secrets.value_search import KnownValues
from cuemark.wire import edits, jsonio
from cuemark.wire.messages import Request, Response
from cuemark.wire.text import WIDTH, common_ends

TextOrigin = Literal["request", "response", "message"]

# OpenAI's 401 shows both ends of the key.
_MASKED_KEY = re.compile(r"(?<![\w-])[\w-]{3,12}\*{8,}\w{4}\b")
_CUT = re.compile(" … ")  # where `one_line` has shortened a text
_MIN_PIECE = 6
_MIN_SEARCHED_DIGITS = 8  # a shorter number stands in other places by chance
_MAY_BE_WEAK = re.compile(rf"{REDACTED}(?!-s)".encode())

_BARE = Markers(REDACTED, REDACTED)  # compared with `is`: only the values that `redact` names have it


def _merged(spans: list[tuple[int, int, str]]) -> edits.Spans:
    """Spans that overlap become one, with the marker of the first and longest."""
    merged: list[tuple[int, int, str]] = []
    for start, end, marker in sorted(spans, key=lambda span: (span[0], -span[1], span[2] != REDACTED)):
        if merged and start < merged[-1][1]:
            first, last, kept = merged[-1]
            # Base64 that was written anew still holds the rest of its text, and so the other secret.
            merged[-1] = first, max(end, last), kept if kept.startswith(REDACTED) else REDACTED
        else:
            merged.append((start, end, marker))
    return merged


def _core(value: str) -> str:
    """`value` without a quote or a backslash at either end, which could match the JSON around it."""
    core = value.strip('"\\\r\n')
    return core if looks.is_distinctive(core) else value


@lru_cache(maxsize=1024)
def _fingerprint(credential: str) -> str:
    return markers.fingerprint(_core(looks.credential_in(credential)))


def _signature(token: str) -> str | None:
    """The signature of a JWT that has no other secret."""
    claims, signature = looks.jwt_parts(token) or ("", "")
    with suppress(ValueError):
        document = jsonio.parse(base64.urlsafe_b64decode(claims + "=="))
        strings = BodyScanner((), llm=False, is_sent=False).strings(document)
        if document and looks.is_distinctive(signature) and not any(one.role for one in strings):
            return signature
    return None


class Redactor(SecretFinder):
    """Remembers the secrets that it has seen, and removes them."""

    def __init__(
        self,
        rules: Rules | None = None,
        environ: Mapping[str, str] | None = None,
        handed_out: HandedOut | None = None,
    ) -> None:
        self._rules = rules = rules or Rules()
        super().__init__(rules.headers, rules.fields)
        self._patterns = [value for value in rules.values if isinstance(value, re.Pattern)]
        self._markers = {PLACEHOLDER: Markers(markers.credential(PLACEHOLDER), PLACEHOLDER)}
        self._searched = KnownValues()
        self._handed_out = handed_out
        self._seen = SeenPieces(self._searched, handed_out)
        self._learned = 0  # goes up whenever a text may come out otherwise than before
        # What has been scrubbed, with `_learned` at the time. A request is held so that its id stays its own.
        self._requests: dict[int, tuple[Request, int]] = {}
        self._responses: dict[tuple[Response, bool], tuple[int, Response]] = {}
        self.variables: dict[str, set[str]] = {}  # the environment's names, by credential fingerprint
        self._environ: Mapping[str, str] | None = None  # this process's, while `variables` is made from it
        self.reads_filtered = False  # whether a mask such as `<filtered>` in a request hides a credential
        self.held: dict[str, set[str]] = {}  # for each counted marker, the values that requests had there
        for value in rules.values:
            if isinstance(value, str):
                self._remember(value, _BARE, search=True)
        self.learn_environment(environ or {})

    def _remember(self, value: str, new: Markers, *, search: bool) -> None:
        if value not in self._markers or (new is _BARE and self._markers[value] is not _BARE):
            self._markers[value] = new
            if search:
                self._markers.setdefault(core := _core(value), new)
                self._searched.add(core)
            self._learned += 1

    def _hand_out(self, value: str, new: Markers) -> None:
        if self._handed_out:
            self._handed_out.add(_core(value), new)

    def hand_out_credential(self, value: str) -> None:
        """For a value that a replay replaces with one that says nothing of it.

        A later test may have it from elsewhere, so a request gets its fingerprint. One that is not random
        may even be that test's constant, so an answer gets a marker that can become the value again.
        """
        received = REDACTED if looks.is_random(value) else markers.counted(value)
        self._hand_out(value, Markers(markers.credential(value), received))

    def _learn_credential(self, value: str, *, may_be_id: bool = False) -> None:
        token = _core(looks.credential_in(value))
        if token and not {token, _signature(token)} & self._markers.keys() and REDACTED not in token:
            new = Markers(markers.credential(token), markers.counted(token) if may_be_id else REDACTED)
            self._remember(token, new, search=looks.is_distinctive(token))
            if login := looks.basic_login(value):
                user, _, password = login.partition(":")
                self._learn_credential(password or user)

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        for name, value in environ.items():
            for secret in environment.credentials(name, value):
                self._learn_credential(secret.value, may_be_id=secret.role == "doubtful")
                if secret.value == value.strip():
                    self.variables.setdefault(_fingerprint(secret.value), set()).add(name)

    def learn_own_environment(self) -> None:
        if (environ := environment.variables()) is not self._environ:
            self.variables, self._environ = {}, environ
            self.learn_environment(environ)

    def learn_marker(self, value: str, marker: str) -> None:
        """A recording has `marker` where this run sends `value`."""
        counted = markers.counted(value)
        if marker.startswith(CREDENTIAL):
            self._remember(value, Markers(marker, counted), search=looks.is_distinctive(value))
        elif marker == counted:
            self._remember(value, Markers(marker, marker), search=looks.is_distinctive(value))
        self.held.setdefault(counted, set()).add(value)

    def is_hidden(self, value: str) -> bool:
        return value in self._markers

    def is_credential(self, value: str) -> bool:
        return value in self._markers and not self._markers[value].sent.startswith(COUNTED)

    def _marker(self, value: str, *, is_sent: bool) -> str:
        known = self._markers[value]
        if is_sent and known.received.startswith(COUNTED):
            self.held.setdefault(known.received, set()).add(value)
        return known.sent if is_sent else known.received

    def found_number(self, value: int) -> int:
        """A secret number becomes 0 everywhere, so JSON stays valid, also in the requests of a replay."""
        if len(digits := str(abs(value))) >= _MIN_SEARCHED_DIGITS:
            self._remember(digits, Markers("0", "0"), search=True)
        return 0

    def found(self, part: SecretPlace, secret: Secret, *, is_sent: bool) -> str:
        value, token = secret.value, looks.without_scheme(secret.value)
        for earlier, new in self._handed_out.suspected_in(value) if self._handed_out and is_sent else ():
            self._remember(earlier, new, search=True)
        if secret.role == "named":
            is_users_header = part == "header" and len(token) >= 4
            if token != PLACEHOLDER and (is_users_header or looks.is_distinctive(token)):
                self._remember(token, _BARE, search=True)
                if not is_sent:
                    self.hand_out_credential(token)
            return REDACTED
        if secret.role == "slot":
            self._learn_credential(value)
            return REDACTED
        if self.reads_filtered and is_sent and looks.is_mask(token):
            return markers.credential(token)
        if token not in self._markers:
            if (ruled := self._by_rules(token)) != token:
                return value.replace(token, REDACTED if REDACTED in ruled else ruled)
            if any(self.is_credential(inside) for _, _, inside in self._searched.find(token)):
                return value  # the search for that credential hides it
            if not is_sent and (signature := _signature(token)):
                # The app may read its claims. A fingerprint would confirm a guess at the signing key.
                self._remember(signature, Markers(REDACTED, REDACTED), search=True)
                self.hand_out_credential(signature)
                return value.replace(signature, REDACTED)
            marker = markers.counted(token)
            if secret.role == "doubtful" and token in self._ids:
                return value.replace(token, marker) if is_sent else value
            is_searched = looks.is_random(token) if part == "other header" else looks.is_distinctive(token)
            self._remember(token, Markers(marker, marker), search=is_searched)
            if is_searched and not is_sent and secret.role != "doubtful":
                self._hand_out(token, self._markers[token])
        return value.replace(token, self._marker(token, is_sent=is_sent))

    def _known(self, text: str, *, is_sent: bool, depth: int = 0) -> list[tuple[int, int, str]]:
        spans = [
            (start, end, self._marker(value, is_sent=is_sent))
            for start, end, value in self._searched.find(text)
        ]
        for run in value_search.base64_in(text) if depth < value_search.MAX_NESTED_BASE64 else ():
            if inside := self._known(run.plain, is_sent=is_sent, depth=depth + 1):
                spans.append((run.start, run.end, run.encode(edits.spliced(run.plain, _merged(inside)))))
        return spans

    def _named(self, text: str) -> list[tuple[int, int, str]]:
        return [(*m.span(), REDACTED) for pattern in self._patterns for m in pattern.finditer(text) if m[0]]

    def _shortened(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The ends of known values that are left where a message was shortened in the middle of one."""
        for start, end in (cut.span() for cut in _CUT.finditer(text)):
            for value in filter(looks.is_distinctive, list(self._markers)):
                for size in range(_MIN_PIECE, min(len(value), WIDTH)):
                    if text.endswith(value[:size], 0, start):
                        yield start - size, start, REDACTED
                    if text.startswith(value[-size:], end):
                        yield end, end + size, REDACTED

    def find(self, text: str, side: TextOrigin = "response") -> edits.Spans:
        """Where the secrets in `text` are, and their markers."""
        spans, is_sent = self._named(text), side == "request"
        pieces = self._seen.cut(text)
        while self._seen.suspected:
            self._remember(*self._seen.suspected.popitem(), search=True)
        if excerpt := self._seen.with_shapes(pieces):
            shapes = key_shapes.find(excerpt.text, keeps_examples=side == "response")
            for start, end, secret in excerpt.in_whole(shapes):
                if (marker := self.found("field", secret, is_sent=is_sent)) != secret.value:
                    spans.append((start, end, marker))
        if excerpt := self._seen.with_known_values(pieces):  # only now, since a shape makes its value known
            spans += excerpt.in_whole(self._known(excerpt.text, is_sent=is_sent))
        if side == "message":
            spans += self._shortened(text)
        if "*" in text and "********" in text:  # one character is found faster
            for match in _MASKED_KEY.finditer(text):
                head, tail = match[0].partition("*")[0], match[0][-4:]
                if any(value.startswith(head) and value.endswith(tail) for value in list(self._markers)):
                    spans.append((*match.span(), REDACTED))
        if spans and REDACTED in text:
            marked = {at for match in markers.ANY.finditer(text) for at in range(*match.span())}
            spans = [span for span in spans if not {span[0], span[1] - 1} <= marked]
        return _merged(spans) if spans else ()

    def _with_functions(self, text: str) -> str:
        for function in self._rules.functions:
            text = function(text)
        return text

    def _by_rules(self, text: str) -> str:
        bare = [
            (start, end, REDACTED)
            for start, end, value in self._searched.find(text)
            if self._markers[value] is _BARE
        ]
        return self._with_functions(edits.spliced(text, _merged(self._named(text) + bare)))

    def by_rules(self, request: Request) -> Request:
        """`request` as sent, less its credential headers and what the user's rules remove."""
        request = replace(request, headers=self.without_credentials(request.headers))
        return request if self._rules == Rules() else edits.edit_request(request, self._by_rules)

    def _find_all(self, text: str) -> edits.Spans:
        if not self._rules.functions:
            return self.find(text)
        new = self.text(text, "response")
        start, tail = common_ends(text, new)
        start = min(start, len(text) - 1)
        return [] if new == text or not text else [(start, len(text) - tail, new[start : len(new) - tail])]

    def hidden(self, text: str, side: TextOrigin = "message") -> str:
        """Scrub a text without calling the user's functions."""
        return edits.spliced(text, spans) if (spans := self.find(text, side)) else text

    def text(self, text: str, side: TextOrigin = "message") -> str:
        return self._with_functions(self.hidden(text, side))

    def request(self, request: Request, *, llm: bool) -> Request:
        """`request` without its secrets, which are remembered."""
        return edits.edit_request(self.learn_request(request, llm=llm), partial(self.text, side="request"))

    def rescrubbed(self, request: Request) -> Request:
        """A scrubbed request, without the values that were found to be secret since."""
        learned, (_, when) = self._learned, self._requests.get(id(request), (request, None))
        if when == learned:
            return request
        if (clean := edits.edit_request(request, partial(self.hidden, side="request"))) is request:
            self._requests[id(request)] = request, learned
        return clean

    def uncounted(self, request: Request, volatile_values: Sequence[str]) -> Request:
        """A scrubbed request without the fingerprints of the hidden values that are also volatile."""
        covered = "\n".join(volatile_values)

        def marker(match: re.Match[str]) -> str:
            return REDACTED if any(value in covered for value in self.held.get(match[0], ())) else match[0]

        return edits.edit_request(request, partial(markers.ANY.sub, marker))

    def _replace_etag(self, clean: Response) -> None:
        """An ETag may be the body's hash, and confirm a guess at a secret. Requests get the new one too."""
        etag = clean.header("etag").removeprefix("W/").strip('"')
        if looks.is_mixed(etag) and _MAY_BE_WEAK.search(clean.body):
            new = hashlib.md5(clean.body, usedforsecurity=False).hexdigest()
            self._remember(etag, Markers(new, new), search=True)

    def response(self, live: Response, *, llm: bool) -> Response:
        """`live` without its secrets. It is scrubbed again only if a secret has become known since."""
        if self._rules.functions:  # a user's function may have learned of one
            return self._scrubbed(live, llm=llm)
        offsets_ms = live.offsets_ms and tuple(live.offsets_ms)
        key = (
            replace(live, headers=tuple(live.headers), chunks=tuple(live.chunks), offsets_ms=offsets_ms),
            llm,
        )
        if (last := self._responses.get(key)) is None or last[0] != self._learned:
            last = self._responses[key] = self._learned, self._scrubbed(live, llm=llm)
        return last[1]

    def _scrubbed(self, live: Response, *, llm: bool) -> Response:
        response = edits.replace_text(self.learn_response(live, llm=llm), self._find_all)
        if response.chunks != live.chunks:
            self._replace_etag(response)
        return replace(
            response, headers=[(name, self.text(value, "response")) for name, value in response.headers]
        )

    def _held_values(self, text: str) -> edits.Spans:
        """The value for each marker. One that needs escaping is left out, as its depth in JSON is unknown."""
        return [
            (*match.span(), value)
            for match in markers.ANY.finditer(text)
            if len(values := self.held.get(match[0], ())) == 1
            for value in values
            if re.fullmatch(r"[ !#-\[\]-~]+", value)
        ]

    def restored(self, response: Response) -> Response:
        """A recorded response, with the hidden values that this run's own requests hold."""
        if COUNTED.encode() in response.body:
            response = edits.replace_text(response, self._held_values)
        headers = [(name, edits.spliced(value, self._held_values(value))) for name, value in response.headers]
        return replace(response, headers=headers)


def scrub_about(request: Request, message: str, rules: Rules | None = None) -> str:
    """A message about a request that no cassette has read."""
    redactor = Redactor(rules, os.environ)
    redactor.learn_credentials(request.headers)
    redactor.url(request.url, llm=True)
    return redactor.hidden(message)
