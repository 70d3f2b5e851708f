"""Freeing the large request bodies that an HTTP library has finished with.

httpx keeps each body in a reference cycle. Python collects cycles by the number of new objects, not
by their size, and a replay makes so few that a whole conversation of images would pile up.
"""

from __future__ import annotations

import gc

HUGE_BYTES = 1 << 20
_COLLECT_AFTER_BYTES = 12 << 20


def collect_if_due(sent_bytes: int) -> int:
    """`sent_bytes` is of one cassette's huge bodies since the last collection. Returns what is left."""
    if sent_bytes < _COLLECT_AFTER_BYTES or not gc.isenabled():
        return sent_bytes
    gc.collect()
    return 0
