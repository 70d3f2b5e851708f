"""The pytest runs under way. pytest loads this module in every run, so it imports nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cuemark.engine.settings import Run

# Each gives the settings of a run. It is a stack, since pytest can run inside pytest.
started: list[Callable[[], Run]] = []
