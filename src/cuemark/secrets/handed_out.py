"""The secrets that responses have handed out in a run. The app may use one under another cassette."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cuemark.secrets.markers import Markers

if TYPE_CHECKING:
    from cuemark.secrets.value_search import KnownValues


class HandedOut:
    def __init__(self) -> None:
        self._markers: dict[str, Markers] = {}
        self._known: KnownValues | None = None  # a plain replay does not load its module
        self._lock = threading.Lock()

    def add(self, value: str, markers: Markers) -> None:
        from cuemark.secrets.value_search import KnownValues

        with self._lock:
            self._markers.setdefault(value, markers)
            self._known = self._known or KnownValues()
            self._known.add(value)

    def suspected_in(self, text: str) -> Iterator[tuple[str, Markers]]:
        """Each value that `text` may hold in some spelling, with its markers."""
        if known := self._known:
            for needle in known.needles_in(text, since=0):
                yield from ((value, self._markers[value]) for value in known.with_needle(needle))
