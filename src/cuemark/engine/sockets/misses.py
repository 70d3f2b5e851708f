"""The messages of a WebSocket's misses."""

from __future__ import annotations

import os
from pathlib import Path

from cuemark import portable
from cuemark.config.run import current
from cuemark.engine.sockets.host import Host
from cuemark.engine.sockets.playing import Playing
from cuemark.matching.explain import nearest, shown_path
from cuemark.matching.keying import Keyed
from cuemark.providers import socket_messages
from cuemark.providers.calls import Call
from cuemark.providers.socket_messages import Sent
from cuemark.wire import text
from cuemark.wire.conversation import Place
from cuemark.wire.messages import Recording


def _target(call: Call) -> str:
    endpoint = call.endpoint
    return text.one_line(("" if endpoint.known or endpoint.loopback else endpoint.host) + endpoint.path)


def _differences(host: Host, sent: Keyed, recorded: list[Recording]) -> list[str]:
    near = list(filter(None, map(host.recordings.keying.stored, recorded)))
    return list(filter(None, nearest(sent, near, host.recordings))) if near else []


def _command(host: Host, place: Place, mode: str) -> str:
    """A connection that tests share is recorded only as a whole, with all the tests in their files."""
    if len(place.tests) < 2:
        return host.command(mode)
    root, files = Path(current().root or os.getcwd()), (test.partition("::")[0] for test in place.tests)
    targets = [portable.quoted(portable.relative(root / file, Path.cwd())) for file in dict.fromkeys(files)]
    return f"pytest {' '.join(targets)} --cassette-record=all"


def _told(host: Host, place: Place, lines: list[str], mode: str) -> str:
    return "\n".join([*lines, f"If that is intended: {_command(host, place, mode)}"])


def at_handshake(host: Host, call: Call, playing: Playing) -> str:
    recordings, firsts = host.recordings, (host.stored or {}).get("", [])
    lines = [f"No recording matches a WebSocket to {_target(call)} in {shown_path(recordings.path)}."]
    if count := sum(map(playing.matcher.opens, firsts)):
        lines.append(f"It was opened {count} time(s) when recording, and now once more.")
    else:
        lines += _differences(host, playing.matcher.keyed([]), [one.until(0) for one in firsts])
    if recordings.file and not recordings.file.exists:
        lines.append("That cassette does not exist.")
    if recordings.options.ttl:
        lines.append(f"If it was recorded, it has expired: ttl is {recordings.options.ttl:g} s.")
    if not call.endpoint.known and not call.endpoint.api.is_socket:
        lines.append(f"To let this host through unrecorded, set exclude_hosts=[{call.endpoint.host!r}].")
    return _told(host, playing.place, lines, "missing")


def at_message(host: Host, call: Call, playing: Playing, sent: Sent | None, *, has_left: bool = False) -> str:
    """With no message, the app has gone quiet where the recording goes on."""
    where = f"the WebSocket to {_target(call)}"
    path, options = shown_path(host.recordings.path), list(playing.options())
    if playing.audio and playing.audio_fields:
        sent = socket_messages.audio_run(playing.audio_fields.value, playing.audio)
    if sent is None and not options:
        return _told(
            host,
            playing.place,
            [f"The app waits for more on {where} than it read when {path} was recorded."],
            "all",
        )
    number = playing.place.count + 1
    if sent is None:
        lines = [f"The app has not sent message {number} on {where}, which {path} waits for."]
    else:
        lines = [f"No recording matches message {number} on {where} in {path}."]
        lines += [] if options else ["The recorded connection has no message at that point."]
    if playing.place.link and not playing.turns and not options:
        lines.append("If its earlier turns were in other tests, run and record those tests together.")
    recorded = [one.until(position + 1, position) for one, position in options]
    lines += _differences(host, playing.matcher.keyed([sent.entry] if sent else []), recorded)
    # A model does not give its earlier answers twice, and `missing` would need it to.
    has_answered = playing.place.link or any(map(playing.has_answered, playing.turns))
    return _told(host, playing.place, lines, "all" if has_answered or has_left else "missing")


def cannot_go_live(host: Host, call: Call, place: Place, reason: str) -> str:
    return (
        f"A message on the WebSocket to {_target(call)} has changed and cannot be recorded alone: {reason}.\n"
        f"{shown_path(host.recordings.path)} is as it was. "
        f"Record the whole connection: {_command(host, place, 'all')}"
    )
