"""Token exchanges. One that was refused is stored, and a replay makes up a token for any other.

A replay has other credentials or none, so an exchange is known only by its host, its grant, its sender and
its number among those. Nothing else of the request is stored. So only the server knows whether a refusal
still holds, and a run that may record asks it every time.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

from cuemark.llm.calls import Call
from cuemark.llm.endpoints import resolve
from cuemark.secrets.find.finder import SecretFinder, SecretPlace
from cuemark.secrets.looks import basic_login, is_distinctive, without_scheme
from cuemark.secrets.markers import REDACTED
from cuemark.secrets.redaction import Redactor
from cuemark.secrets.roles import Secret
from cuemark.session.decisions import Play, Record
from cuemark.session.record.answered import AnsweredCall
from cuemark.session.replay.player import Player
from cuemark.session.routes import side_calls
from cuemark.session.state import SessionState
from cuemark.wire import jsonio
from cuemark.wire.messages import Context, Request, Response

_REFUSALS = (400, 401, 403)
_PUBLIC = ("grant_type", "scope", "Action", "Version")
_KEPT_HEADERS = ("content-type", "www-authenticate")
_MIN_SECRET_LENGTH = 4


def _without_credentials(response: Response, request: Request) -> Response:
    """A server may quote what it refuses."""
    fields = [*side_calls.fields_of(request, request.json).items(), *parse_qsl(urlsplit(request.url).query)]
    header = request.headers.get("authorization", "")
    values = [str(value) for name, value in fields if name not in _PUBLIC]
    values += [header.rpartition(" ")[2], *(basic_login(header) or "").split(":", 1)]
    spellings = {
        spelling
        for value in values
        if len(value) >= _MIN_SECRET_LENGTH
        for spelling in (value, json.dumps(value)[1:-1], quote(value, safe=""), quote_plus(value))
    }
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
    hide = partial(re.compile(rf"(?<!\w)({longest_first})(?!\w)").sub, REDACTED)
    headers = [(name, hide(value)) for name, value in response.headers if name in _KEPT_HEADERS]
    body = hide(response.body.decode(errors="replace")).encode()
    return replace(
        response, headers=headers, chunks=[body], framing="whole", ending="complete", offsets_ms=None
    )


def _reason(refusal: Response) -> tuple[int, object]:
    """Its status and its OAuth error code. The rest may have a time or a trace id."""
    return refusal.status, jsonio.dig(jsonio.parse(refusal.body), "error")


class _GrantedTokens(SecretFinder):
    def __init__(self, redactor: Redactor) -> None:
        super().__init__((), ())
        self._redactor = redactor

    def found(self, part: SecretPlace, secret: Secret, *, is_sent: bool) -> str:
        if secret.role != "doubtful" and is_distinctive(token := without_scheme(secret.value)):
            self._redactor.hand_out_credential(token)
        return secret.value


class TokenExchanges:
    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._counts = Counter[tuple[str, str, str]]()

    def _call(self, request: Request, sender: str) -> Call:
        """The path is left out too, since it may name an account."""
        parts, grant = urlsplit(request.url), side_calls.grant_of(request)
        self._counts[kind := (parts.hostname or "", grant, sender)] += 1
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/"
        body = jsonio.dump({"refused_exchange": self._counts[kind], "grant": grant, "sender": sender})
        stored = Request("POST", url, {"content-type": "application/json"}, body)
        return Call(None, resolve(url), stored, context=Context(sender=sender))

    def decide(self, request: Request, sender: str, *, keeps_refusals: bool) -> Play | Record | None:
        """None if it is a replay, and there is no refusal to give."""
        session, recordings = self._session, self._session.recordings
        call = self._call(request, sender)
        keyed = recordings.keying.sent(call)
        call.key = keyed.key
        # The key is the same in other tests, so neither their calls nor a store that they share may answer.
        if not keeps_refusals or recordings.store_for(keyed.key) is not (file := recordings.file):
            return None if session.is_offline else Record(session.recorder_for(call, self._learn_tokens))
        recordings.rekey()
        held = next((one for one in file.answers(keyed.key) if one in file.own()), None)
        if not session.is_offline:
            use = AnsweredCall(call=call, origin="live", keyed=keyed, replaces=held)
            use.recorder = session.recorder_for(call, lambda _: self._arrived(use, request))
            return Record(use.recorder)
        if held is None:
            return None
        call.response, call.replayed = held.response, True
        recordings.count(keyed.key, held)
        session.note_replayed(AnsweredCall(call=call, origin="store", recording=held))
        return Play(Player(call.response))

    def _learn_tokens(self, call: Call) -> None:
        """The app may put a token into any later call."""
        if call.response.is_ok:
            _GrantedTokens(self._session.recordings.keying.secrets.known).learn_response(
                call.response, llm=False
            )

    def _arrived(self, use: AnsweredCall, request: Request) -> None:
        session, call, held = self._session, use.call, use.replaces
        if call.response.is_ok:
            self._learn_tokens(call)
            if session.saver:
                session.saver.granted.append(held)
            return
        if is_refused := call.status in _REFUSALS:
            call.response = _without_credentials(call.response, request)
        is_new = (
            not held or session.options.record == "all" or _reason(held.response) != _reason(call.response)
        )
        with session.lock:
            if is_refused and is_new:
                session.uses.append(use)
            elif held:  # it still holds, or an outage has left that open
                session.recordings.count(held.key, held)
                session.uses.append(AnsweredCall(call=call, origin="store", recording=held))
