"""Going live in the middle of a connection that has been replayed so far.

The server is sent the app's earlier messages again, and must answer them as it did before, but for ids
and times. Otherwise its next answer would belong to a conversation that the app has not had.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from cuemark.llm.socket_messages import is_keep_alive
from cuemark.matching.turns import with_ids
from cuemark.wire import jsonio
from cuemark.wire.protocols.websocket import TEXT, SocketMessage
from cuemark.wire.protocols.websocket_actions import MessageBatch

_ID = re.compile(r"(.*_)?id|.*Id|.*[hH]andle")
_NOISE = re.compile(r".*_at|created|timestamp|usage(Metadata)?|obfuscation|rate_limits|session")


class CatchingUp:
    def __init__(self, history: Iterable[SocketMessage | MessageBatch]) -> None:
        self._steps: deque[SocketMessage | bytes] = deque()  # to send, or to expect
        for step in history:
            if isinstance(step, SocketMessage):
                self._steps.append(step)
            else:
                self._steps.extend(data for data in step.messages if not is_keep_alive(jsonio.parse(data)))
        self._live_ids: dict[bytes, bytes] = {}  # by the id that the app knows
        self._apps_ids: dict[bytes, bytes] = {}

    @property
    def is_done(self) -> bool:
        return not self._steps

    def due(self) -> list[SocketMessage]:
        """The earlier messages that can be sent now."""
        messages = []
        while self._steps and isinstance(step := self._steps[0], SocketMessage):
            messages.append(self.for_server(step))
            self._steps.popleft()
        return messages

    def _is_same(self, old: Any, new: Any, name: str = "") -> bool:
        if type(old) is dict and type(new) is dict:
            return old.keys() == new.keys() and all(
                _NOISE.fullmatch(field) or self._is_same(old[field], new[field], field) for field in old
            )
        if type(old) is list and type(new) is list:
            return len(old) == len(new) and all(map(self._is_same, old, new))
        if old != new and type(old) is str and type(new) is str and _ID.fullmatch(name):
            if name != "event_id":
                self._live_ids[jsonio.dump(old)] = jsonio.dump(new)
                self._apps_ids[jsonio.dump(new)] = jsonio.dump(old)
            return True
        return bool(old == new)

    def agrees(self, message: SocketMessage) -> bool:
        if is_keep_alive(new := jsonio.parse(message.data)):
            return True
        old = self._steps.popleft()
        assert isinstance(old, bytes)
        return old == message.data or (new is not None and self._is_same(jsonio.parse(old), new))

    def for_server(self, message: SocketMessage) -> SocketMessage:
        return (
            SocketMessage(TEXT, with_ids(message.data, self._live_ids)) if message.opcode == TEXT else message
        )

    def for_app(self, message: SocketMessage) -> SocketMessage:
        return message._replace(data=with_ids(message.data, self._apps_ids))
