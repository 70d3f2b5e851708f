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
from cuemark.matching.misses.explain import (
    NO_CASSETTE,
    how_to_exclude,
    may_have_expired,
    miss_message,
    nearest,
    no_match,
)
from cuemark.session.websocket.player import SocketPlayer
from cuemark.wire import text
from cuemark.wire.messages import Recording


def _socket(player: SocketPlayer) -> str:
    endpoint = player.handshake.endpoint
    target = ("" if endpoint.known or endpoint.loopback else endpoint.host) + endpoint.path
    return f"WebSocket to {text.one_line(target)}"


def _differences(player: SocketPlayer, entries: list[bytes], recorded: list[Recording]) -> list[str]:
    recordings = player.session.recordings
    near = list(filter(None, map(recordings.keying.stored, recorded)))
    return nearest(player.matcher.keyed(entries), near, recordings).lines


def _command(player: SocketPlayer, mode: str) -> str:
    """A connection that tests share is recorded only as a whole, with all the tests in their files."""
    if len(tests := player.state.tests) < 2:
        return player.session.command(mode)
    root, files = Path(current().root or os.getcwd()), (test.partition("::")[0] for test in tests)
    targets = [portable.quoted(portable.relative(root / file, Path.cwd())) for file in dict.fromkeys(files)]
    return f"pytest {' '.join(targets)} --cassette-record=all"


def _message(player: SocketPlayer, lines: list[str], mode: str) -> str:
    return miss_message(lines[0], lines[1:], record=_command(player, mode))


def at_handshake(player: SocketPlayer) -> str:
    session, endpoint = player.session, player.handshake.endpoint
    firsts = (player.recorded.following or {}).get("", [])
    lines = [no_match(f"a {_socket(player)}", text.shown_path(session.path))]
    if count := sum(map(player.matcher.opens, firsts)):
        lines.append(f"It was opened {count} time(s) when recording, and now once more.")
    else:
        lines += _differences(player, [], [one.until(0) for one in firsts])
    if session.file and not session.file.exists:
        lines.append(NO_CASSETTE)
    if session.options.ttl:
        lines.append(may_have_expired(session.options.ttl))
    if not endpoint.known and not endpoint.api.is_socket:
        lines.append(how_to_exclude(endpoint.host))
    return _message(player, lines, "missing")


def at_message(player: SocketPlayer, sent: Sent | None, *, has_left: bool = False) -> str:
    """With no message, the app has gone quiet where the recording goes on."""
    where, path = f"the {_socket(player)}", text.shown_path(player.session.path)
    options = list(player.options())
    if player.audio and player.audio_fields:
        sent = socket_messages.audio_run(player.audio_fields.value, player.audio)
    if sent is None and not options:
        lines = [f"The app waits for more on {where} than it read when {path} was recorded."]
        return _message(player, lines, "all")
    number = player.state.count + 1
    if sent is None:
        lines = [f"The app has not sent message {number} on {where}, which {path} waits for."]
    else:
        lines = [no_match(f"message {number} on {where}", path)]
        lines += [] if options else ["The recorded connection has no message at that point."]
    if player.state.link and not player.turns and not options:
        lines.append("If its earlier turns were in other tests, run and record those tests together.")
    recorded = [one.until(position + 1, position) for one, position in options]
    lines += _differences(player, [sent.entry] if sent else [], recorded)
    # A model does not give its earlier answers twice, and `missing` would need it to.
    has_answered = player.state.link or any(map(player.has_answered, player.turns))
    return _message(player, lines, "all" if has_answered or has_left else "missing")


def missed_call(player: SocketPlayer, sent: Sent | None) -> Call:
    """The message that missed, as a turn of its own."""
    handshake, state = player.handshake, player.state
    if sent is None:
        return replace(handshake)
    settings = state.settings | socket_messages.settings_in(sent.value)
    request = socket_messages.turn_request(handshake.request, settings, state.link, [sent.entry])
    return replace(handshake, request=request)


def cannot_go_live(player: SocketPlayer, reason: str) -> str:
    return (
        f"A message on the {_socket(player)} has changed and cannot be recorded alone: {reason}.\n"
        f"{text.shown_path(player.session.path)} is as it was. "
        f"Record the whole connection: {_command(player, 'all')}"
    )
