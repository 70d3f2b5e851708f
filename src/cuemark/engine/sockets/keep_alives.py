"""The server's answers to keep-alives. A timer sends those, so their answers have no place among the frames.

A turn has one header for each kind of keep-alive that was answered in it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from cuemark.providers.socket_messages import is_keep_alive
from cuemark.wire import jsonio
from cuemark.wire.messages import Response


def _header_name(asked: dict[str, Any]) -> str:
    return f"cuemark-answer-to-{asked['type'].lower()}"


def is_answer(value: Any) -> bool:
    """A server's own ping is not one."""
    return is_keep_alive(value) and value["type"] != "ping"


def as_header(asked: dict[str, Any], answer: dict[str, Any]) -> tuple[str, str]:
    echoed = [name for name in asked if name in answer and asked[name] == answer[name]]
    return _header_name(asked), json.dumps({"message": answer, "echoed": echoed})


def recorded_answer(asked: dict[str, Any], turns: Iterable[Response]) -> bytes | None:
    """Where the server repeated a field, such as a counter, it has this keep-alive's."""
    for response in turns:
        if header := response.header(_header_name(asked)):
            stored = json.loads(header)
            return jsonio.dump(stored["message"] | {n: asked[n] for n in stored["echoed"] if n in asked})
    return None
