"""Keeping the answers to good credentials and to bad ones apart, though credentials are not in the key."""

from __future__ import annotations

import os

from cuemark.matching.recordings import Recordings
from cuemark.providers import bad_logins
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import OTHER
from cuemark.store.base import kind_of
from cuemark.wire.messages import Recording


def _overrides_the_environment(call: Call) -> bool:
    if call.endpoint.api is OTHER and not call.endpoint.known:
        return False
    given = {token for token in bad_logins.tokens(call.request) if " " not in token}  # not a signature
    held = {value for name, value in os.environ.items() if value and name.endswith(("_KEY", "_AUTH_TOKEN"))}
    return bool(given) and given.isdisjoint(held) and any(name.endswith("_API_KEY") for name in os.environ)


def may_serve(recordings: Recordings, call: Call, recording: Recording) -> bool:
    """Whether a recording run may use `recording`, which another test may have made, in place of asking.

    A test that brings its own credential may be a test of that credential, and a refusal is about one.
    """
    is_about_login = bad_logins.is_refusal(recording.response) or _overrides_the_environment(call)
    if not is_about_login or bad_logins.HEADER in bad_logins.labelled(call.request).headers:
        return True
    store = recordings.store_for(recording.key)
    if recordings.file and store.cache is recordings.file:
        return any(own is recording for own in recordings.file.own())
    return kind_of(store.cache) != "redis" or bool(store.own_keys([recording.key]))
