"""What an xdist worker or a forked test tells its parent as it ends. It is sent pickled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cuemark.plugin.fixtures.group_save import PendingSave
    from cuemark.plugin.summary import Summary


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerOutput:
    summary: Summary
    passed: dict[str, bool]  # by test
    waiting: list[PendingSave]  # the saves that depend on other workers' tests
    has_save_error: bool
