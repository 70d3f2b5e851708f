"""Freeing the large request bodies that an HTTP library has finished with.

httpx keeps each body in a reference cycle. Python collects cycles by the number of new objects, not
by their size, and a replay makes so few that a whole conversation of images would pile up.
"""

from __future__ import annotations

import gc

HUGE_BYTES = 1 << 20
_COLLECT_AFTER_BYTES = 12 << 20
_sent_bytes = 0


def note_huge_body(size: int) -> None:
    global _sent_bytes
    if _sent_bytes >= _COLLECT_AFTER_BYTES and gc.isenabled():
        _sent_bytes = 0
        gc.collect()
    _sent_bytes += size
