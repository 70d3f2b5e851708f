"""Keeping apart the answers to different credentials, though credentials are not in the key."""

from __future__ import annotations

import os

from cuemark.llm import credential_variables, llm_calls
from cuemark.llm.calls import Call
from cuemark.llm.keys import bad_logins
from cuemark.matching.keying import Keyed
from cuemark.matching.recordings import Recordings
from cuemark.secrets import markers
from cuemark.wire.messages import Recording


def _overrides_the_environment(call: Call) -> bool:
    given = {token for token in bad_logins.tokens(call.request) if " " not in token}  # not a signature
    held = {value for name, value in os.environ.items() if value and name.endswith(("_KEY", "_AUTH_TOKEN"))}
    return bool(given) and given.isdisjoint(held) and any(name.endswith("_API_KEY") for name in os.environ)


def _has_the_same_login(call: Call, recording: Recording) -> bool:
    login = credential_variables.login(call.request)
    if llm_calls.has_model_content(call.request, call.endpoint):
        is_dropped = not login and "?" not in call.request.url and recording.context.credentials
        return not is_dropped and not _overrides_the_environment(call)
    if recording.request is None or recording.context.credentials is None:  # it does not say what it sent
        return not login
    recorded = recording.request.headers.get(credential_variables.LOGIN, "")
    return login == recorded and credential_variables.UNSURE not in login.split()


def may_serve(recordings: Recordings, call: Call, recording: Recording) -> bool:
    """Whether a recording run may use `recording`, which another test may have made, in place of asking.

    A test that brings its own credential may be a test of that credential, and a refusal is about one.
    """
    if bad_logins.HEADER in bad_logins.labelled(call.request).headers:
        return True
    if not bad_logins.is_refusal(recording.response) and _has_the_same_login(call, recording):
        return True
    return recordings.store_for(recording.key).may_be_own(recording)


def other_variable(recordings: Recordings, sent: Keyed, recording: Recording) -> str:
    """Why the request is not the recorded one, if its URL or body takes a credential from elsewhere.

    A variable may have another value in each run. To read another variable is a change to the code.
    """
    held = recordings.keying.secrets.known.variables
    if not held or not (stored := recordings.keyed(recording)):
        return ""
    before, after = markers.fingerprints(stored.masked), markers.fingerprints(sent.masked)
    if not (gone := [mark for mark in before.keys() - after.keys() if before[mark]]):
        return ""
    recorded = set(recording.context.credentials or ())
    for mark in sorted(gone):
        names = held.get(mark, set())
        if names := (names if markers.is_strong(mark) else names & recorded):
            return f"The recorded call sent the value of {min(names)}, and this one does not."
    for mark in sorted(after.keys() - before.keys()):
        if recorded and (names := held.get(mark, set())) and names.isdisjoint(recorded):
            return f"This call sends the value of {min(names)}, which the recorded one did not use."
    return ""
