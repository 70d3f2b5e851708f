"""A log on the page: figures for all of it, and entries for as many conversations as suit a page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from cuemark.errors import CassetteError
from cuemark.llm.totals import dollars
from cuemark.loading import load_conversations
from cuemark.prompt_cache.assertions import is_fault
from cuemark.prompt_cache.findings import Cause
from cuemark.prompt_cache.waste import wording
from cuemark.review.page.entry import (
    EntrySummary,
    EntryWriter,
    PageEntry,
    hit_figures,
    kinds_of,
    names_in,
    packed,
)
from cuemark.review.page.log_tally import LogTally
from cuemark.review.page.usage import use_of
from cuemark.review.page.verdict import Verdict
from cuemark.session.files.logs import ids_in
from cuemark.storage.logs.reading import Log
from cuemark.wire.text import counted, one_line, printable, shown_path

# The conversations of the causes' examples are listed even past these three.
MAX_CONVERSATIONS = 100
MAX_LOADED_MB = 48  # of requests and answers
MAX_DETAILS_MB = 8  # of the page
MAX_CONVERSATION_MB = 8  # a longer one is shown in part


@dataclass(frozen=True, slots=True)
class PageLog:
    """`whole` counts in the totals and is not listed. With `conversations` it is the other way round."""

    whole: PageEntry
    conversations: list[PageEntry]
    files: int
    left_out: int  # conversations
    notes: list[str]

    @property
    def listing(self) -> str:
        if not self.left_out:
            return ""
        found = counted(self.left_out + len(self.conversations), "conversation")
        return (
            f"This list leaves out {self.left_out:,} of the log's {found}. It has the examples "
            "and the most wasteful others. The totals, causes and chart are of the whole log."
        )


def _place(files: list[Path]) -> str:
    """A call does not know its file, so it has the folder that holds them all."""
    if len(files) == 1:
        return shown_path(files[0])
    first, *others = (file.absolute() for file in files)
    folders = (one for one in first.parents if all(other.is_relative_to(one) for other in others))
    return f"{counted(len(files), 'file')} in {shown_path(next(folders, first.parent))}"


class _LogWriter:
    def __init__(self, log: Log) -> None:
        self._tally = tally = LogTally(log)
        self._facts, self._ids = tally.log.facts, ids_in(tally.audit)
        self._file = printable(_place(list(log.files)))
        self._calls: dict[str, list[int]] = defaultdict(list)
        for call, id in enumerate(self._ids):
            if id is not None:
                self._calls[id].append(call)
        self._examples: dict[str | None, list[Cause]] = defaultdict(list)
        for cause in tally.causes:
            self._examples[self._ids[cause.example.call]].append(cause)
        self._written: dict[Cause, dict[str, Any]] = {}

    def _harm(self, calls: Sequence[int]) -> tuple[float, int]:
        savings = self._tally.savings(calls)
        usd = sum(one.saving.amount for one in savings if one.is_priced)
        tokens = sum(one.saving.tokens for one in savings)
        return max(0, usd) if tokens else 0, tokens

    def _shown(self, id: str) -> list[int]:
        """Its calls that are nearest to its examples or its dearest call, and those that they are told by."""
        calls = self._calls[id]
        examples = [cause.example.call for cause in self._examples.get(id, ())]
        centres = examples or [max(calls, key=lambda call: self._harm([call]))]
        shown, room_bytes = set[int](), MAX_CONVERSATION_MB << 20
        for call in sorted(calls, key=lambda call: min(abs(call - centre) for centre in centres)):
            if room_bytes <= 0 and call not in centres:
                break
            findings = (one.saving.finding for one in self._tally.savings([call]))
            added = {call, *(one.previous for one in findings if one and one.previous is not None)} - shown
            room_bytes -= sum(self._facts[number].size_bytes for number in added)
            shown |= added
        return sorted(shown)

    def _chosen(self) -> dict[str, list[int]]:
        def rank(id: str) -> tuple[object, ...]:
            return id in self._examples, self._harm(self._calls[id]), len(self._calls[id])

        chosen: dict[str, list[int]] = {}
        room_bytes = MAX_LOADED_MB << 20
        for id in sorted(self._calls, key=rank, reverse=True):
            shown = self._shown(id)
            room_bytes -= sum(self._facts[call].size_bytes for call in shown)
            if id not in self._examples and (len(chosen) >= MAX_CONVERSATIONS or (chosen and room_bytes < 0)):
                break
            chosen[id] = shown
        return chosen

    def _entry(self, name: str, calls: Sequence[int], verdict: Verdict, details: dict[str, Any]) -> PageEntry:
        facts, causes = [self._facts[call] for call in calls], verdict.causes
        summary = EntrySummary(
            name=name,
            file=self._file,
            outcome="",
            reason="",
            providers=names_in(details, "provider"),
            models=names_in(details, "model"),
            kinds=kinds_of(causes, are_faults=True),
            other_kinds=kinds_of(causes, are_faults=False),
            is_logged=True,
            calls=len(calls),
            misses=0,
            failed_calls=sum(one.has_failed for one in facts),
            accepted_calls=0,
            similar_calls=0,
            scripted_calls=0,
            injected_calls=0,
            faults=sum(cause.calls for cause in causes if is_fault(cause.example)),
            **hit_figures(self._tally.hit_rate(calls)),
            lost_tokens=sum(one.tokens_lost for one in verdict.findings if is_fault(one)),
            wasted_tokens=sum(verdict.wasted_tokens.values()),
            unpriced_calls=sum(one.lacks_a_price for one in facts),
            cost=dollars(one.usd for one in facts),
            waste=dollars(cause.usd for cause in causes),
        )
        return PageEntry(summary=summary, details=packed(details), paid={}, causes={}, bill={}, uses=[])

    def _name(self, call: int) -> str:
        return f"conversation {one_line(self._ids[call] or '', 200)}"

    def _conversation(self, id: str, shown: list[int], writer: EntryWriter) -> PageEntry:
        calls, numbers = self._calls[id], set(shown)
        name, verdict = writer.clean(self._name(calls[0])), self._tally.verdict(calls)
        for cause in self._examples.get(id, ()):
            self._written[cause] = writer.findings.cause(cause) | {"test": name}
        costs = {call: usd for call in shown if (usd := self._facts[call].usd) is not None}
        details = writer.details(
            replace(verdict, findings=[f for f in verdict.findings if f.call in numbers]), costs
        )
        for call in details["calls"]:
            call["owner"] = self._ids[call["index"]] != id and writer.clean(self._name(call["index"]))
        if (own := len(numbers.intersection(calls))) < len(calls):
            details["note"] = (
                f"Only {own:,} of its {len(calls):,} calls are shown. Its figures are of them all."
            )
        return self._entry(name, calls, verdict, details)

    def _conversations(self) -> Iterator[PageEntry]:
        chosen, room_bytes = self._chosen(), MAX_DETAILS_MB << 20
        loaded = load_conversations(self._tally.log, chosen)
        for id, shown in chosen.items():
            cassette = loaded.pop(id)
            if len(cassette.calls) != len(shown):
                raise CassetteError(f"The log ({self._file}) lost calls while it was read. Report on a copy.")
            entry = self._conversation(id, shown, EntryWriter(cassette, shown))
            if (room_bytes := room_bytes - len(entry["details"])) < 0 and id not in self._examples:
                return
            yield entry

    def page_log(self) -> PageLog:
        conversations, audit = list(self._conversations()), self._tally.audit
        calls = range(len(audit.rows))
        verdict = replace(self._tally.verdict(calls), causes=self._tally.causes)
        whole = self._entry(self._file, calls, verdict, {"calls": []})
        cost = whole["summary"]["cost"]
        whole["paid"] = {} if cost is None else {self._file: cost}
        whole["causes"] = {f"{one.kind} {one.fix}": self._written[one] for one in verdict.causes}
        whole["bill"] = asdict(audit.bill)
        whole["uses"] = [use_of(row.usage, row.sent_s) for row in audit.rows]
        notes = list(filter(None, [wording.unjudged(audit.lacks, len(calls))]))
        left_out = len(self._calls) - len(conversations)
        return PageLog(whole, conversations, len(self._tally.log.files), left_out, notes)


def page_log(log: Log) -> PageLog:
    """Reads the log twice, and keeps only the calls that are shown."""
    return _LogWriter(log).page_log()
