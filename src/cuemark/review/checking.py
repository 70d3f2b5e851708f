"""The cache problems and the secrets in one cassette, and the causes in a log, for `cuemark check`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cuemark import loading
from cuemark.matching.config.run import current
from cuemark.matching.keying import Keying
from cuemark.prompt_cache.assertions import PromptCache, bill_of, is_fault, steps_of
from cuemark.prompt_cache.findings import Cause, Finding
from cuemark.prompt_cache.waste.tally import InputBill
from cuemark.review import leaks
from cuemark.session.files import foreign
from cuemark.session.files.calls import calls_of, recordings_of
from cuemark.session.files.logs import audit_of
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading
from cuemark.storage.logs.reading import Log


@dataclass(slots=True)
class CheckedFile:
    calls: int
    leaks: list[leaks.Leak]
    accepted: list[int]
    findings: list[Finding] = field(default_factory=list)
    causes: dict[Cause, list[str]] = field(default_factory=dict)  # as in `CheckedLog`
    bill: InputBill = field(default_factory=InputBill)


@dataclass(frozen=True, slots=True)
class CheckedLog:
    calls: int
    bad_rows: int
    lacks: Counter[str]
    causes: dict[Cause, list[str]]  # each with the ids of its example's conversations
    bill: InputBill


def _renumbered(finding: Finding, group: list[int]) -> Finding:
    previous = None if finding.previous is None else group[finding.previous]
    return replace(finding, call=group[finding.call], previous=previous)


def check(path: Path, only: str | None) -> CheckedFile:
    """Another recorder's file is read as it stands, since scrubbing it would hide its leaks."""
    file, options = reading.read(path), current().resolve({})
    if isinstance(file, StoredCalls):
        calls = calls_of(recordings_of(file), path)
    else:
        calls = [foreign.call_of(exchange, options) for exchange in file.exchanges]

    # Learning a cassette's secrets is slow, and few cassettes have a finding that quotes text.
    redactor = cache(lambda: foreign.redactor_of(Keying(options, calls), calls))

    def scrub(text: str) -> str:
        return redactor().text(text)

    tests, rules = loading.by_test(file, len(calls)), options.redact
    found = [] if only == "cache" else leaks.in_names(path, tests, rules) + leaks.find(calls, rules)
    result = CheckedFile(len(calls), found, [number for number, call in enumerate(calls) if call.accepted])
    for test, group in ({} if only == "secrets" else tests).items():
        seen = [loading.as_seen_by(test, calls[index]) for index in group]
        judged = PromptCache(seen, scrub=scrub, allow_breaks=options.allow_breaks)
        result.findings += [_renumbered(finding, group) for finding in judged.findings]
        steps = steps_of(judged)
        for cause in judged.causes:
            example = cause.example
            earlier = [step.conversation for call, step in steps.items() if call == example.previous]
            place = dict.fromkeys(map(str, [*earlier, example.conversation]))
            result.causes[replace(cause, example=_renumbered(example, group))] = list(place)
        result.bill += bill_of(judged)
    # Tests that share a cassette may share its calls too.
    result.findings = sorted(dict.fromkeys(result.findings), key=lambda finding: finding.call)
    return result


def check_log(log: Log) -> CheckedLog:
    audit, allowed = audit_of(log), current().resolve({}).allow_breaks
    causes = (cause for cause in audit.waste.causes if cause.kind not in allowed)
    places = {cause: audit.conversations_of(cause.example) for cause in causes}
    return CheckedLog(log.calls, log.bad_rows, +audit.lacks, places, audit.bill)


def category(finding: Finding) -> str:
    """The total under which it is counted."""
    if is_fault(finding):
        return "faults"
    if finding.expected is not None:
        return "expected"
    if finding.kind in ("below-minimum", "long-lifetime", "expired"):
        return finding.kind.replace("-", "_")
    return "provider_misses"
