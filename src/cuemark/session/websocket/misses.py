"""The messages of a WebSocket's misses."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from cuemark import portable
from cuemark.llm import socket_messages
from cuemark.llm.calls import Call
from cuemark.llm.socket_messages import Sent
from cuemark.matching.config.run import current
from cuemark.matching.misses.explain import NO_CASSETTE, how_to_exclude, may_have_expired, nearest, shown_path
from cuemark.session.websocket.playing import Playing
from cuemark.wire import text
from cuemark.wire.messages import Recording


def _socket(playing: Playing) -> str:
    endpoint = playing.handshake.endpoint
    target = ("" if endpoint.known or endpoint.loopback else endpoint.host) + endpoint.path
    return f"WebSocket to {text.one_line(target)}"


def _differences(playing: Playing, entries: list[bytes], recorded: list[Recording]) -> list[str]:
    recordings = playing.session.recordings
    near = list(filter(None, map(recordings.keying.stored, recorded)))
    return nearest(playing.matcher.keyed(entries), near, recordings).lines


def _command(playing: Playing, mode: str) -> str:
    """A connection that tests share is recorded only as a whole, with all the tests in their files."""
    if len(tests := playing.place.tests) < 2:
        return playing.session.command(mode)
    root, files = Path(current().root or os.getcwd()), (test.partition("::")[0] for test in tests)
    targets = [portable.quoted(portable.relative(root / file, Path.cwd())) for file in dict.fromkeys(files)]
    return f"pytest {' '.join(targets)} --cassette-record=all"


def _message(playing: Playing, lines: list[str], mode: str) -> str:
    return "\n".join([*lines, f"If that is intended: {_command(playing, mode)}"])


def at_handshake(playing: Playing) -> str:
    session, endpoint = playing.session, playing.handshake.endpoint
    firsts = (playing.recorded.following or {}).get("", [])
    lines = [f"No recording matches a {_socket(playing)} in {shown_path(session.path)}."]
    if count := sum(map(playing.matcher.opens, firsts)):
        lines.append(f"It was opened {count} time(s) when recording, and now once more.")
    else:
        lines += _differences(playing, [], [one.until(0) for one in firsts])
    if session.file and not session.file.exists:
        lines.append(NO_CASSETTE)
    if session.options.ttl:
        lines.append(may_have_expired(session.options.ttl))
    if not endpoint.known and not endpoint.api.is_socket:
        lines.append(how_to_exclude(endpoint.host))
    return _message(playing, lines, "missing")


def at_message(playing: Playing, sent: Sent | None, *, has_left: bool = False) -> str:
    """With no message, the app has gone quiet where the recording goes on."""
    where, path = f"the {_socket(playing)}", shown_path(playing.session.path)
    options = list(playing.options())
    if playing.audio and playing.audio_fields:
        sent = socket_messages.audio_run(playing.audio_fields.value, playing.audio)
    if sent is None and not options:
        lines = [f"The app waits for more on {where} than it read when {path} was recorded."]
        return _message(playing, lines, "all")
    number = playing.place.count + 1
    if sent is None:
        lines = [f"The app has not sent message {number} on {where}, which {path} waits for."]
    else:
        lines = [f"No recording matches message {number} on {where} in {path}."]
        lines += [] if options else ["The recorded connection has no message at that point."]
    if playing.place.link and not playing.turns and not options:
        lines.append("If its earlier turns were in other tests, run and record those tests together.")
    recorded = [one.until(position + 1, position) for one, position in options]
    lines += _differences(playing, [sent.entry] if sent else [], recorded)
    # A model does not give its earlier answers twice, and `missing` would need it to.
    has_answered = playing.place.link or any(map(playing.has_answered, playing.turns))
    return _message(playing, lines, "all" if has_answered or has_left else "missing")


def missed_call(playing: Playing, sent: Sent | None) -> Call:
    """The message that missed, as a turn of its own."""
    handshake, place = playing.handshake, playing.place
    if sent is None:
        return replace(handshake)
    settings = place.settings | socket_messages.settings_in(sent.value)
    request = socket_messages.turn_request(handshake.request, settings, place.link, [sent.entry])
    return replace(handshake, request=request)


def cannot_go_live(playing: Playing, reason: str) -> str:
    return (
        f"A message on the {_socket(playing)} has changed and cannot be recorded alone: {reason}.\n"
        f"{shown_path(playing.session.path)} is as it was. "
        f"Record the whole connection: {_command(playing, 'all')}"
    )
