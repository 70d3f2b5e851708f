"""The few lines at the end of a run."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from cuemark.session import verified
from cuemark.session.record.answered import Checked, Outcome, accepted_note
from cuemark.wire.text import printable, shown_path

if TYPE_CHECKING:
    from cuemark.review.page.entry import PageEntry
    from cuemark.review.trial import Trial

_MAX_UNUSED = 10


class Summary:
    """All that a process has to tell of its cassettes. An xdist worker or a fork gives it to its parent."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.unused: list[str] = []
        self.notes: list[str] = []
        self.checked: list[Checked] = []
        self.trial: Trial | None = None  # once a cassette has been compared
        self.unpassed: dict[str, str] = {}  # the tests that "failed" or were "skipped"
        self.page_entries: list[tuple[str, PageEntry]] = []  # for `--cassette-report`, each with its owner
        self.page_problems: list[str] = []
        self._not_saved: dict[tuple[Path, str], str] = {}  # the note, by cassette and its test or fixture

    def add(self, path: Path, outcome: Outcome, owner: str = "") -> None:
        if owner and outcome.recorded + outcome.reused and (note := self._not_saved.pop((path, owner), "")):
            self.notes.remove(note)  # it was about an earlier attempt
        self.counts.update(
            cassettes=1,
            replayed=outcome.replayed,
            recorded=outcome.recorded,
            missed=outcome.missed,
            unsaved=outcome.unsaved,
            reused=outcome.reused,
            reused_and_saved=outcome.reused_and_saved,
            accepted=outcome.accepted,
            unused=outcome.unused,
            scripted=outcome.scripted,
        )
        self.notes += outcome.notes
        self.checked += outcome.checked
        if outcome.unused:
            self.unused.append(f"{outcome.unused} unused in {shown_path(path)}")
        if outcome.not_saved:
            self.notes.append(f"Not saved: {shown_path(path)}: {outcome.not_saved}")
            self._not_saved[path, owner] = self.notes[-1]

    def withdraw_unused(self, path: Path, count: int) -> None:
        self.counts["unused"] -= count
        with suppress(ValueError):  # the test has changed folder since
            self.unused.remove(f"{count} unused in {shown_path(path)}")

    def merge(self, other: Summary) -> None:
        """Add what an xdist worker did."""
        self.counts.update(other.counts)
        self.unused += other.unused
        self.notes += other.notes
        self.checked += other.checked
        self.unpassed |= other.unpassed
        self.page_entries += other.page_entries
        self.page_problems += other.page_problems
        if self.trial and other.trial:
            self.trial.merge(other.trial)
        self.trial = self.trial or other.trial

    def write(self, terminal: pytest.TerminalReporter) -> None:
        counts = self.counts
        if not counts["cassettes"]:
            return

        def say(line: str, **markup: bool) -> None:
            terminal.write_line(printable(line), **markup)

        terminal.section("cuemark")
        say(", ".join(f"{counts[name]} {name}" for name in ("replayed", "recorded", "missed", "unused")))
        if counts["unsaved"]:
            say(f"{counts['unsaved']} sent live to the provider, but not saved", yellow=True)
        if counts["scripted"]:
            say(f"{counts['scripted']} scripted, with simulated usage")
        if counts["accepted"]:
            say(accepted_note(counts["accepted"], "--cassette-record=missing"), yellow=True)
        if counts["reused"] and self.trial:
            say(f"{counts['reused']} replayed from an earlier run that was not saved")
        elif counts["reused"]:
            say(
                f"{counts['reused']} replayed from a run that was not saved, or dropped as unused. "
                "To ask again: --cassette-record=all"
            )
        if count := counts["reused_and_saved"]:
            say(f"{count} of them {'is' if count == 1 else 'are'} now saved")
        unused = [] if self.trial else self.unused  # there, each changed call leaves one
        for line in sorted(unused)[:_MAX_UNUSED]:
            say(line)
        if len(unused) > _MAX_UNUSED:
            say(f"and in {len(unused) - _MAX_UNUSED} more cassettes")
        for line in verified.lines(self.checked):
            say(line)
        for note in dict.fromkeys(self.notes):  # each xdist worker may have made it
            say(note, yellow=True)
