"""The causes of waste over all of a command's cassettes and logs, as text that fits a screen or as data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from cuemark.prompt_cache.findings import Cause, what_happened
from cuemark.prompt_cache.waste import wording
from cuemark.prompt_cache.waste.tally import InputBill, merged
from cuemark.wire.text import counted, one_line, printable

_DETAILED_LINES = 42  # after these, a cause gets only its heading
_MAX_CAUSES = 14


class CausePlace(NamedTuple):
    """Where an example is. A log, which may be many files, has only its `conversations`."""

    file: str | None
    conversations: list[str]  # that of the earlier call first, if it is in another

    def as_data(self) -> dict[str, Any]:
        return {**self._asdict(), "conversation": self.conversations[-1]}

    def __str__(self) -> str:
        plural = "s" * (len(self.conversations) > 1)
        return self.file or f"conversation{plural} {' and '.join(self.conversations)}"


class CauseList:
    def __init__(self) -> None:
        self.bill = InputBill()
        self._found: list[tuple[Cause, CausePlace]] = []

    def add(self, cause: Cause, place: CausePlace) -> None:
        self._found.append((cause, place))

    def _merged(self) -> Iterator[tuple[Cause, CausePlace, list[str]]]:
        """Each with the place of its example, and all its cassettes."""
        places = {id(cause.example): place for cause, place in self._found}
        files = defaultdict(list)
        for cause, place in self._found:
            files[cause.kind, cause.fix].append(place.file)
        for cause in merged(cause for cause, _ in self._found):
            names = dict.fromkeys(filter(None, files[cause.kind, cause.fix]))
            yield cause, places[id(cause.example)], list(names)

    def as_data(self) -> dict[str, Any]:
        causes = [cause for cause, _ in self._found]
        return {
            "waste": wording.total_as_data(causes, self.bill),
            "causes": [asdict(cause) | place.as_data() for cause, place, _ in self._merged()],
        }

    def lines(self) -> list[str]:
        found = list(self._merged())
        lines = list(filter(None, [wording.total([cause for cause, _, _ in found], self.bill)]))
        if lines and self.bill.unpriced_calls:
            lines.append(wording.unpriced(self.bill.unpriced_calls))
        detailed = 0
        for cause, place, files in found[:_MAX_CAUSES]:
            others = f" and {counted(len(files) - 1, 'more cassette')}" if len(files) > 1 else ""
            lines.append(f"{wording.heading(cause)}, as in {one_line(str(place), 4096)}{others}")
            details = [*what_happened(cause.example), f"Fix: {cause.fix}"]
            if len(lines) + len(details) <= _DETAILED_LINES:
                lines += [f"    {line}" for line in printable("\n".join(details)).splitlines()]
                detailed += 1
        if detailed < len(found):
            lines.append(f"--json has all {len(found)} causes, each with its example and its fix.")
        return lines
