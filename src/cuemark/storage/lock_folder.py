"""Where the locks of cassettes are. Processes wait for each other only if they agree on it."""

from __future__ import annotations

import os
import tempfile
from functools import cache
from pathlib import Path


@cache
def lock_folder() -> Path:
    """The plugin asks before any conftest, which may give each worker or test its own temporary folder."""
    user = os.getuid() if hasattr(os, "getuid") else "user"
    return Path(tempfile.gettempdir(), f"cuemark-locks-{user}")
