"""Telling an SDK's own retry from the app sending a request again."""

from __future__ import annotations

import re
import sys
from types import FrameType

from cuemark.wire.messages import Request

_SILENT_SDKS = ("cohere.", "mistralai.", "google.genai.")  # these retry without saying so in a header


def _sdk_call() -> FrameType | None:
    """The frame of the call that the app made into such an SDK."""
    frame: FrameType | None = sys._getframe()
    outermost = None
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_SILENT_SDKS):
            outermost = frame
        frame = frame.f_back
    return outermost


class Retries:
    def __init__(self) -> None:
        self._seen: set[tuple[str, FrameType]] = set()

    def is_retry(self, request: Request, key: str) -> bool:
        headers = request.headers
        if "x-stainless-retry-count" in headers:
            return headers["x-stainless-retry-count"] != "0"
        if "amz-sdk-request" in headers:
            return not re.search(r"attempt=1\b", headers["amz-sdk-request"])
        if (frame := _sdk_call()) is None:
            return False
        is_again = (key, frame) in self._seen
        self._seen.add((key, frame))
        return is_again
