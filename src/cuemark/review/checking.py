"""The prompt-cache faults and the secrets in one file, for `cuemark check`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from cuemark import loading
from cuemark.llm.calls import Call
from cuemark.matching.config.run import current
from cuemark.matching.keying import Keying
from cuemark.prompt_cache.assertions import PromptCache, is_fault
from cuemark.prompt_cache.findings import Finding
from cuemark.review import leaks
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading


@dataclass(frozen=True, slots=True)
class CheckedFile:
    calls: int
    findings: list[Finding]
    leaks: list[leaks.Leak]
    accepted: list[int]


def _findings(
    calls: list[Call], test: str, group: list[int], judge: Callable[[list[Call]], PromptCache]
) -> Iterator[Finding]:
    for finding in judge([loading.as_seen_by(test, calls[index]) for index in group]).findings:
        previous = None if finding.previous is None else group[finding.previous]
        yield replace(finding, call=group[finding.call], previous=previous)


def check(path: Path, only: str | None) -> CheckedFile:
    """Another recorder's file is read as it stands, since scrubbing it would hide its leaks."""
    file, options = reading.read(path), current().resolve({})
    if isinstance(file, StoredCalls):
        calls = loading.calls_of(loading.recordings_of(file), path)
    else:
        calls = [loading.call_of(exchange, options) for exchange in file.exchanges]

    # Learning a cassette's secrets is slow, and few cassettes have a finding that quotes text.
    redactor = cache(lambda: loading.redactor_of(Keying(options, calls), calls))

    def scrub(text: str) -> str:
        return redactor().text(text)

    judge = partial(PromptCache, scrub=scrub, allow_breaks=options.allow_breaks)
    tests = loading.by_test(file, len(calls))
    groups = {} if only == "secrets" else tests
    findings = dict.fromkeys(
        one for test, group in groups.items() for one in _findings(calls, test, group, judge)
    )
    rules = options.redact
    found = [] if only == "cache" else leaks.in_names(path, tests, rules) + leaks.find(calls, rules)
    accepted = [number for number, call in enumerate(calls) if call.accepted]
    return CheckedFile(len(calls), sorted(findings, key=lambda finding: finding.call), found, accepted)


def category(finding: Finding) -> str:
    """The total under which it is counted."""
    if is_fault(finding):
        return "faults"
    if finding.expected is not None:
        return "expected"
    return "below_minimum" if finding.kind == "below-minimum" else "provider_misses"
