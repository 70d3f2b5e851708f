"""The time to the first token. Most streams open with frames that hold only a role or an id."""

from __future__ import annotations

from collections.abc import Callable

from cuemark.providers.base import Api, Event
from cuemark.providers.sockets import SocketApi
from cuemark.wire import framing
from cuemark.wire.messages import Response


def _first_frame(response: Response, is_wanted: Callable[[Event], bool]) -> int | None:
    if response.framing == "raw":  # its frames are pieces of one document
        return len(response.chunks) - 1 if any(map(is_wanted, framing.events(response))) else None
    events = (framing.event(chunk, response.framing) for chunk in response.chunks)
    return next((at for at, event in enumerate(events) if isinstance(event, dict) and is_wanted(event)), None)


def _asked_ms(api: Api, response: Response, first_token: int) -> float:
    """A WebSocket's turn includes the handshake and the app's pauses, so count from its last message."""
    if not (response.turn and isinstance(api, SocketApi)):
        return 0
    start = _first_frame(response, api.is_first)
    start = first_token if start is None else start
    return next((cue.at_ms for cue in reversed(response.turn.cues) if cue.frame <= start), 0)


def first_token_ms(api: Api, response: Response) -> float | None:
    if (
        not response.offsets_ms
        or not response.is_ok
        or (at := _first_frame(response, api.has_content)) is None
    ):
        return None
    return round(response.offsets_ms[at] - _asked_ms(api, response, at), 1)
