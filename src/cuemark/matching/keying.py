"""The key of a request under one cassette's options, and the form in which it is stored: without secrets."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cuemark.errors import CassetteError
from cuemark.llm import credential_variables, llm_calls
from cuemark.llm.answers import response_headers
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import Endpoint, resolve
from cuemark.llm.keys import agents, aws_tokens, bad_logins, folders, keys, version_1
from cuemark.llm.keys.volatile import Volatile
from cuemark.matching.config.options import Options
from cuemark.matching.config.run import current
from cuemark.secrets import looks, markers
from cuemark.secrets.handed_out import HandedOut
from cuemark.wire import codings, jsonio
from cuemark.wire.messages import Recording, Request

if TYPE_CHECKING:
    from cuemark.secrets.redaction import Redactor


def tenant_digest(tenant: str) -> str:
    return "sha256:" + hashlib.sha256(tenant.encode()).hexdigest()[:32]


def hidden_tenant(tenant: str) -> str:
    """The stored name of a tenant that is named by its API key. A weak key gets no full digest."""
    return tenant_digest(tenant) if looks.is_strong(tenant) else markers.counted(tenant)


class CallSecrets:
    """The secrets that the environment, a cassette's calls and a run's responses have given away so far."""

    def __init__(self, options: Options, calls: Sequence[Call], handed_out: HandedOut | None) -> None:
        self._options, self._calls, self._handed_out = options, calls, handed_out
        self._unfinished: list[Call] = []
        self._seen = self._searched = 0
        self.of_children: frozenset[tuple[str, str]] = frozenset()  # variables of their environments
        self.held: dict[str, set[str]] = {}  # the redactor's; a plain replay reads it without making one

    def fresh(self, handed_out: HandedOut | None = None) -> Redactor:
        """A redactor that has seen no call of this cassette. A plain replay does not load its module."""
        from cuemark.secrets.redaction import Redactor

        return Redactor(self._options.redact, handed_out=handed_out)

    @cached_property
    def known(self) -> Redactor:
        redactor = self.fresh(self._handed_out)
        self.held = redactor.held
        return redactor

    def rewind(self, index: int) -> None:
        """The calls from `index` on have moved in the list, so read them again."""
        self._seen, self._searched = min(self._seen, index), min(self._searched, index)

    def redactor(self) -> Redactor:
        """The redactor, once it knows the secrets in the environment and in all calls so far."""
        redactor = self.known
        redactor.learn_own_environment()
        for name, value in self.of_children:
            redactor.learn_environment({name: value})
        new = self._calls[self._seen :]
        self._seen += len(new)
        waiting, self._unfinished = len(self._unfinished), [*self._unfinished, *new]
        unfinished = []
        for index, call in enumerate(self._unfinished):
            llm = llm_calls.has_model_content(call.request, call.endpoint)
            if index >= waiting:
                redactor.learn_credentials(call.request.headers)
                redactor.url(call.request.url, llm=llm)
            if call.replayed:
                continue
            if call.response.end_ms is None:
                unfinished.append(call)
            else:
                redactor.learn_response(call.response, llm=llm)
        self._unfinished = unfinished
        return redactor

    def redactor_for_messages(self) -> Redactor:
        """The redactor, once it also knows the secrets in the bodies of calls that matched as sent."""
        redactor = self.redactor()
        for call in self._calls[self._searched :]:
            redactor.learn_request(call.request, llm=llm_calls.has_model_content(call.request, call.endpoint))
            self._searched += 1
        return redactor


@dataclass(frozen=True, slots=True)
class Keyed:
    """A request without secrets, and all else that its key is made of."""

    request: Request
    endpoint: Endpoint
    tenant: str
    key: str
    masked: Request  # without its volatile parts too
    volatile_values: Sequence[str]
    key_headers: tuple[str, ...]
    folders: folders.Paths  # those that it names


class Keying:
    """Keys and scrubs one cassette's calls. A call that matches as it was sent is never scrubbed."""

    def __init__(
        self, options: Options, calls: Sequence[Call] = (), handed_out: HandedOut | None = None
    ) -> None:
        self._options = options
        self.secrets = CallSecrets(options, calls, handed_out)
        self.root = current().root or os.getcwd()
        self.paths: dict[str, str] = {}  # the folders that this run's requests have named, by label
        self._folders = folders.of_this_run(self.root)
        self._continued: dict[str, str] = {}

    @cached_property
    def rules(self) -> Hashable:
        """All that `stored` depends on besides the recording. Equal rules share its results."""
        options = self._options
        volatile = options.volatile.rules if options.volatile else ()
        rules = options.providers, options.key_headers, options.redact, volatile, self._folders
        try:
            hash(rules)
        except TypeError:  # a user's `redact` function may be any object
            return object()
        return rules

    def keyed(
        self,
        request: Request,
        endpoint: Endpoint,
        tenant: str,
        volatile: Volatile | None,
        known: folders.Folders | None = None,
    ) -> Keyed:
        masked, of_the_agent = agents.steady(request)
        masked, values = volatile.mask(masked) if volatile else (masked, [])
        known = known or self._folders
        if note := request.headers.get(folders.HEADER):
            known = known.including(folders.noted(note))
        if of_the_agent:
            known = known.including(of_the_agent)
        body, paths = known.mask(masked.body)
        masked = replace(masked, body=body) if paths else masked
        where = endpoint if masked.url == request.url else replace(endpoint, plain=resolve(masked.url).plain)
        key = keys.key_of(masked, jsonio.parse(masked.body), where, tenant, self._options.key_headers)
        return Keyed(request, where, tenant, key, masked, values, self._options.key_headers, paths)

    def at(self, endpoint: Endpoint, url: str) -> Endpoint:
        """`endpoint` with the path of `url`, which is its own URL with some values hidden."""
        return replace(endpoint, plain=resolve(url, self._options.providers).plain)

    def without(self, rules: Volatile, keyed: Keyed) -> Keyed:
        """`keyed`, keyed again without what `rules` mask."""
        return self.keyed(keyed.masked, keyed.endpoint, keyed.tenant, rules)

    def as_sent(self, call: Call, request: Request) -> tuple[str, Keyed | None]:
        """The key of a request without scrubbing it. The `Keyed` is made only if rules may mask a part."""
        options, endpoint = self._options, call.endpoint
        if request.url != call.request.url:
            endpoint = resolve(request.url, options.providers)
        if options.volatile or agents.may_have_sent(request):
            keyed = self.keyed(request, endpoint, call.tenant, options.volatile)
            self.paths |= keyed.folders
            return keyed.key, keyed
        body, paths = self._folders.mask(request.body)
        if paths:
            self.paths |= paths
            request = replace(request, body=body)
        return keys.key_of(request, jsonio.parse(body), endpoint, call.tenant, options.key_headers), None

    def _scrubbed(self, request: Request, endpoint: Endpoint, redactor: Redactor) -> Request:
        clean = redactor.request(codings.steady(request), llm=llm_calls.has_model_content(request, endpoint))
        kept = keys.keyed_headers(endpoint, clean.headers, (*self._options.key_headers, "content-type"))
        if note := request.headers.get(folders.HEADER):
            kept[folders.HEADER] = note
        return replace(clean, headers=kept)

    def after_hooks(self, call: Call) -> Call:
        """`call` with the request that a vcrpy suite would store."""
        if hooks := self._options.vcr_hooks:
            with suppress(CassetteError):  # `recordings` raises it, so the call is not stored
                return self._with_request(call, hooks.request(call.request))
        return call

    def _with_request(self, call: Call, request: Request) -> Call:
        if request.url == call.request.url:
            return replace(call, request=request)
        return replace(call, request=request, endpoint=resolve(request.url, self._options.providers))

    def _as_hooks_store(self, call: Call) -> Call:
        if not (hooks := self._options.vcr_hooks):
            return call
        response = call.response if call.replayed else hooks.response(call.request, call.response)
        return replace(self._with_request(call, hooks.request(call.request)), response=response)

    def sent(self, call: Call) -> Keyed:
        """Key a request as the app sent it."""
        call = self.after_hooks(call)
        request, endpoint, tenant = call.request, call.endpoint, call.tenant
        redactor, steady = self.secrets.redactor(), aws_tokens.steady(codings.steady(request))
        steady = agents.steady(steady)[0]
        # An imported call's credential may be a filter's work.
        clean = self._scrubbed(steady if call.replayed else bad_logins.labelled(steady), endpoint, redactor)
        if redactor.is_credential(tenant) or redactor.text(tenant) != tenant:  # named by its API key
            tenant = hidden_tenant(tenant)
        if redactor.held and (volatile := self._options.volatile):
            clean = redactor.uncounted(clean, volatile.mask(steady)[1])
        keyed = self._rekeyed(clean, call, tenant)
        self.paths |= keyed.folders
        return keyed

    def _rekeyed(self, clean: Request, call: Call, tenant: str) -> Keyed:
        endpoint = call.endpoint if clean.url == call.request.url else self.at(call.endpoint, clean.url)
        return self.keyed(clean, endpoint, tenant, self._options.volatile)

    def stored(self, recording: Recording) -> Keyed | None:
        """Key a recording by today's options, which may have rules that were added after it was made."""
        if (request := recording.request) is None:
            return None
        endpoint = resolve(request.url, self._options.providers)
        usual = resolve(request.url)
        if recording.provider not in (usual.provider, usual.site):  # the host may have been unknown then
            endpoint = endpoint.named(recording.provider)
        if self._options.redact.values or self._options.redact.fields or self._options.redact.functions:
            request = self._scrubbed(request, endpoint, self.secrets.fresh())
        return self.keyed(request, endpoint, recording.tenant, self._options.volatile)

    def key_with(self, keyed: Keyed, request: Request, known: folders.Folders | None = None) -> str:
        """The key that `keyed` would have with another `request`."""
        return self.keyed(request, keyed.endpoint, keyed.tenant, self._options.volatile, known).key

    def at_home(self, stored: Keyed) -> str:
        """The key of a stored request on the machine that recorded it, which knew only its own folders."""
        return self.key_with(stored, stored.request, folders.Folders({}))

    def continue_from(self, key: str, recording: Recording) -> None:
        """If a call of format version 1 answered, further answers are filed after it, to keep the order."""
        if recording.context.format == 1 and recording.key != key:
            self._continued.setdefault(key, recording.key)

    def _with_folders(self, recording: Recording, keyed: Keyed) -> Recording:
        request, scrub = recording.request, self.secrets.known.text
        if request and keyed.folders:
            note = scrub(folders.note(keyed.folders))
            request = replace(request, headers={**request.headers, folders.HEADER: note})
        paths = {
            label: path for label, path in {**self.paths, **keyed.folders}.items() if scrub(path) == path
        }
        return replace(recording, source=request, response=folders.with_note(recording.response, paths))

    def _with_login(self, recording: Recording, call: Call, *, is_llm: bool) -> Recording:
        """`recording` with a note of where its credentials came from, for a later run to compare with."""
        request, context = recording.request, recording.context
        if request is None or context.credentials is None:
            return recording
        held, marks = self.secrets.known.variables, markers.fingerprints(request)
        names = {
            name for mark, is_credential in marks.items() if is_credential for name in held.get(mark, ())
        }
        context = replace(context, credentials=tuple(sorted({*context.credentials, *names})))
        if not is_llm and (login := credential_variables.login(call.request)):
            request = replace(request, headers={**request.headers, credential_variables.LOGIN: login})
        return replace(recording, source=request, context=context)

    def _as_version_1(self, recording: Recording, endpoint: Endpoint) -> Recording:
        if request := recording.request:
            more = (*self._options.key_headers, "content-type", folders.HEADER)
            request = replace(request, headers=version_1.kept_headers(endpoint, request.headers, more))
        context = replace(recording.context, format=1)
        return replace(recording, source=request, key=self._continued[recording.key], context=context)

    def recordings(self, calls: Sequence[tuple[Call, Keyed]]) -> list[Recording]:
        """Finished live calls as they are stored. A secret seen in any of them is removed from all."""
        redactor, made = self.secrets.redactor(), []
        for live, keyed in calls:
            call = self._as_hooks_store(live)
            is_llm = llm_calls.has_model_content(call.request, call.endpoint)
            response = response_headers.stored(
                call, self._options.keep_headers, partial(redactor.response, llm=is_llm)
            )
            response = agents.without_the_account(call.request, response)
            if (request := redactor.rescrubbed(keyed.request)) is not keyed.request:
                keyed = self._rekeyed(request, call, keyed.tenant)
            recording = Recording(
                response, request, keyed.key, call.provider, keyed.tenant, call.recorded_at, call.context
            )
            recording = self._with_login(recording, call, is_llm=is_llm)
            if self.paths:
                recording = self._with_folders(recording, keyed)
            if keyed.key in self._continued:
                recording = self._as_version_1(recording, keyed.endpoint)
            elif not keyed.folders and not self._options.volatile:
                exact = keys.exact(request, keyed.endpoint, keyed.tenant, keyed.key_headers)
                recording = replace(recording, exact=exact)
            made.append(recording)
        return made
