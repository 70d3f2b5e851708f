"""Matching a call that was recorded with other values hidden than this run hides.

What is hidden depends on the environment, on the calls that follow, and on the version that recorded.
What matches must not. So the request as it was sent is given the markers of a recording, wherever
its values fit them, and then must have that recording's key.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

from cuemark.llm import llm_calls
from cuemark.matching.keying import Keyed, hidden_tenant, tenant_digest
from cuemark.matching.query import Lead, Query
from cuemark.matching.recordings import Candidate
from cuemark.matching.sources.version_1 import for_version_1
from cuemark.secrets import looks, markers, value_search
from cuemark.secrets.markers import COUNTED, CREDENTIAL, REDACTED
from cuemark.secrets.redaction import Redactor
from cuemark.secrets.roles import PLACEHOLDER
from cuemark.secrets.template import Hole, Template, parts_of
from cuemark.wire.messages import Recording
from cuemark.wire.patterns import lazy

# Version 1 hid whatever stood in these places.
_HIDDEN_BY_VERSION_1 = lazy(
    r"(?i)(key|token|secret|password|authorization|sig|signature|credential|id|type|accept|agent|string)=$"
    r"|/projects/$|arn(:|%3A)\S+$"
)
# It dropped the user and password of a URL in a field, and left no marker.
_USER_IN_FIELD = lazy(rb'(?i)((?:url|uri|endpoint)": ?"[\w+.-]++://)[^/?#"]*@')
_ADVICE = (
    f"A value shown as {COUNTED}… is hidden in the cassette, but must still match. "
    "If it is a credential that differs between runs, "
    "take it from the environment or name it in `redact`."
)
_EMPTY = (
    "The recorded call sent a credential where this one sends nothing. "
    'If the app reads it at import, set placeholders = "run".'
)
_MAX_VALUE = 16_384


@dataclass(frozen=True, slots=True)
class _HiddenForm:
    """How a recording's request was hidden."""

    template: Template
    tenant: str
    is_version_1: bool  # which wrote no fingerprints


_forms = WeakKeyDictionary[Recording, tuple[Keyed, _HiddenForm]]()  # for the tests that share a file


def _reading_that_fits(hole: Hole) -> str | None:
    fingerprint = hole.marker[len(COUNTED) :]
    return next(
        (one for one in value_search.readings(hole.value) if markers.fingerprint(one) == fingerprint), None
    )


def _accepts(redactor: Redactor, is_version_1: bool, hole: Hole) -> bool:
    marker, value = hole.marker, hole.value
    if len(value) > _MAX_VALUE:
        return False
    if value in (PLACEHOLDER, marker, marker.replace(CREDENTIAL, COUNTED)) or (
        marker != REDACTED and _reading_that_fits(hole)
    ):
        return True
    if marker.startswith(COUNTED):
        return False
    readings = {looks.without_scheme(one) for one in value_search.readings(value)}
    if any(map(redactor.is_hidden if is_version_1 else redactor.is_credential, readings)):
        return True
    if marker.startswith(CREDENTIAL):
        return value == REDACTED or looks.stands_for_a_good_key(value)
    # A bare marker says nothing of its value, so its place must.
    is_whole = not re.search(r"[&/]", value) or hole.before.endswith("=")
    return is_version_1 and is_whole and bool(_HIDDEN_BY_VERSION_1.search(hole.before))


def _form(candidate: Candidate) -> _HiddenForm:
    recording, keyed = candidate.recording, candidate.keyed
    if (known := _forms.get(recording)) is None or known[0] is not keyed:
        form = _HiddenForm(Template.of(keyed.masked), keyed.tenant, recording.context.format == 1)
        known = _forms[recording] = keyed, form
    return known[1]


def _form_and_key(candidate: Candidate) -> tuple[_HiddenForm, str]:
    return _form(candidate), candidate.keyed.key


def _fitting(query: Query, forms: Sequence[_HiddenForm]) -> Iterator[tuple[_HiddenForm, str, list[Hole]]]:
    """Each form that the request fits, the key that it has in that form, and what the markers hide."""
    keying, options = query.recordings.keying, query.recordings.options
    call = keying.after_hooks(replace(query.call, request=query.steady))
    redactor = keying.secrets.known
    sent = keying.keyed(redactor.by_rules(call.request), call.endpoint, call.tenant, options.volatile)
    parts = old_parts = parts_of(sent.masked)
    if b"@" in sent.masked.body and not llm_calls.has_model_content(call.request, call.endpoint):
        old_parts = parts_of(replace(sent.masked, body=_USER_IN_FIELD.sub(rb"\1", sent.masked.body)))
    tenants = (call.tenant, hidden_tenant(call.tenant), tenant_digest(call.tenant))
    for form in forms:
        accepts = partial(_accepts, redactor, form.is_version_1)
        seen = old_parts if form.is_version_1 else parts
        if form.tenant in tenants and (fit := form.template.fit(call.request.method, seen, accepts)):
            request, holes = fit
            keyed = keying.keyed(request, keying.at(call.endpoint, request.url), form.tenant, None)
            yield form, (for_version_1(keyed) if form.is_version_1 else keyed).key, holes


def _learn_from(query: Query, holes: Sequence[Hole], recording: Recording) -> bool:
    """Note the values behind its markers, for its answer. False if a credential of it is now empty."""
    is_emptied = any(hole.marker.startswith(CREDENTIAL) and not hole.value for hole in holes)
    if is_emptied and recording.context.credentials is not None:  # an import may have had none
        query.remarks.append(_EMPTY)
        return False
    for hole in holes:
        if hole.marker != REDACTED and (value := _reading_that_fits(hole)):
            query.recordings.keying.secrets.known.learn_marker(value, hole.marker)
    return True


def hidden_otherwise(query: Query) -> Iterator[Lead]:
    recordings, scrubbed = query.recordings, query.keyed
    store = recordings.store_for(scrubbed.key)
    tried = _HiddenForm(Template.of(scrubbed.masked), scrubbed.tenant, False)  # by the source before this one
    forms = [form for form in recordings.labels(store, _form) if form != tried]
    for form, key, holes in _fitting(query, forms) if forms else ():
        if (form, key) in recordings.labels(store, _form_and_key):
            if not recordings.is_in_file(key):  # another store finds it only by the key that it was given
                held = reversed(recordings.candidates(store))
                key = next(one.recording.key for one in held if _form_and_key(one) == (form, key))
            yield Lead(key, scrubbed, partial(_learn_from, query, holes), is_as_stored=True)
    if any(COUNTED in text for _, text in tried.template.texts):
        query.remarks.append(_ADVICE)
