"""The key of a request under one cassette's options, and the form in which it is stored."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cuemark.config.options import Options
from cuemark.masking.volatile import Volatile
from cuemark.matching.call_secrets import CallSecrets, hidden_tenant
from cuemark.providers import keys, llm_calls, response_headers
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import Endpoint, resolve
from cuemark.wire import jsonio, uploads
from cuemark.wire.messages import Recording, Request

if TYPE_CHECKING:
    from cuemark.masking.redaction import Redactor


@dataclass(frozen=True, slots=True)
class Keyed:
    """A request without secrets, and all else that its key is made of."""

    request: Request
    endpoint: Endpoint
    tenant: str
    key: str
    masked: Request  # without its volatile parts too
    volatile_values: Sequence[str]


class Keying:
    """Scrubbing costs more than a whole replay, so nothing here runs for a call that matches as sent."""

    def __init__(self, options: Options, calls: Sequence[Call] = ()) -> None:
        self._options = options
        self.secrets = CallSecrets(options, calls)

    @cached_property
    def rules(self) -> Hashable:
        """All that `stored` depends on besides the recording. Equal rules share its results."""
        options = self._options
        volatile = options.volatile.rules if options.volatile else ()
        rules = options.providers, options.key_headers, options.redact, volatile
        try:
            hash(rules)
        except TypeError:  # a user's `redact` function may be any object
            return object()
        return rules

    def keyed(self, request: Request, endpoint: Endpoint, tenant: str, volatile: Volatile | None) -> Keyed:
        masked, values = volatile.mask(request) if volatile else (request, [])
        where = endpoint if masked.url == request.url else replace(endpoint, plain=resolve(masked.url).plain)
        key = keys.key_of(masked, jsonio.parse(masked.body), where, tenant, self._options.key_headers)
        return Keyed(request, where, tenant, key, masked, values)

    def _scrubbed(self, request: Request, endpoint: Endpoint, redactor: Redactor) -> Request:
        clean = redactor.request(uploads.steady(request), llm=llm_calls.has_model_content(request, endpoint))
        kept = keys.keyed_headers(endpoint, clean.headers, (*self._options.key_headers, "content-type"))
        return replace(clean, headers=kept)

    def sent(self, call: Call) -> Keyed:
        """Key a request as the app sent it."""
        request, endpoint, tenant = call.request, call.endpoint, call.tenant
        redactor = self.secrets.redactor()
        clean = self._scrubbed(request, endpoint, redactor)
        if redactor.is_credential(tenant) or redactor.text(tenant) != tenant:  # named by its API key
            tenant = hidden_tenant(tenant)
        if redactor.held and (volatile := self._options.volatile):
            clean = redactor.uncounted(clean, volatile.mask(uploads.steady(request))[1])
        return self._rekeyed(clean, call, tenant)

    def _rekeyed(self, clean: Request, call: Call, tenant: str) -> Keyed:
        endpoint = call.endpoint
        if clean.url != call.request.url:
            endpoint = replace(endpoint, plain=resolve(clean.url, self._options.providers).plain)
        return self.keyed(clean, endpoint, tenant, self._options.volatile)

    def stored(self, recording: Recording) -> Keyed | None:
        """Key a recording by today's options, which may have rules that were added after it was made."""
        if (request := recording.request) is None:
            return None
        endpoint = resolve(request.url, self._options.providers)
        if recording.provider != resolve(request.url).provider:
            endpoint = endpoint.named(recording.provider)
        if self._options.redact.values or self._options.redact.fields or self._options.redact.functions:
            request = self._scrubbed(request, endpoint, self.secrets.fresh())
        return self.keyed(request, endpoint, recording.tenant, self._options.volatile)

    def recordings(self, calls: Sequence[tuple[Call, Keyed]]) -> list[Recording]:
        """Finished live calls as they are stored. A secret seen in any of them is removed from all."""
        redactor, made = self.secrets.redactor(), []
        for call, keyed in calls:
            is_llm = llm_calls.has_model_content(call.request, call.endpoint)
            response = response_headers.stored(
                call, self._options.keep_headers, partial(redactor.response, llm=is_llm)
            )
            if (request := redactor.rescrubbed(keyed.request)) is not keyed.request:
                keyed = self._rekeyed(request, call, keyed.tenant)
            made.append(
                Recording(
                    response, request, keyed.key, call.provider, keyed.tenant, call.recorded_at, call.context
                )
            )
        return made
