"""How a Python child tells its test that it could not join it: by a file, as the link may be what failed.

Each line starts with "miss " or "note ". The start-up script writes them too, and cannot import this.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from cuemark.session.state import SessionState

VARIABLE = "CUEMARK_REPORT"


def write_miss(path: str, message: str) -> None:
    with suppress(OSError), open(path, "a", encoding="utf-8") as file:
        file.write(f"miss {message}\n")


def read(path: str, session: SessionState) -> None:
    with suppress(OSError):
        lines = Path(path).read_text("utf-8", "replace").splitlines()
        os.remove(path)
        for line in dict.fromkeys(lines):
            kind, _, message = session.scrub(line).partition(" ")
            if kind == "miss":
                session.miss(message)
            else:
                session.outcome.notes.append(message)
