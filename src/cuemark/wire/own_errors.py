"""The answers that cuemark gives for itself, in a shape from which each provider's SDK takes the message."""

from __future__ import annotations

from cuemark.wire import jsonio
from cuemark.wire.messages import Response


def response(status: int, kind: str, message: str) -> Response:
    detail = {"type": f"cuemark_{kind}", "code": status, "message": message}
    headers = [("content-type", "application/json"), ("x-cuemark", kind)]
    if status != 502:
        headers.append(("x-should-retry", "false"))
    return Response(status, headers, [jsonio.dump({"type": "error", "error": detail, "message": message})])
