"""`cuemark check`: what the prompt cache costs in cassettes and logs, and the secrets in cassettes."""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import get_args

from cuemark.cli import FOUND, add_json_option, print_json
from cuemark.cli.batch import Batch
from cuemark.cli.causes import CauseList, CausePlace
from cuemark.matching.config.run import current
from cuemark.prompt_cache.findings import Finding, FindingKind
from cuemark.prompt_cache.waste import wording
from cuemark.review import leaks
from cuemark.review.checking import CheckedFile, CheckedLog, category, check, check_log
from cuemark.secrets import parameter_ids
from cuemark.wire.text import counted, one_line, printable

_TOTALS = (
    "cassettes",
    "logs",
    "calls",
    "faults",
    "expected",
    "below_minimum",
    "long_lifetime",
    "expired",
    "provider_misses",
    "secrets",
    "accepted",
    "bad_rows",
)
_LABELS = {
    "expected": "expected",
    "expired": "expired",
    "long_lifetime": "kept too long",
    "provider_misses": "not served by the provider's cache",
    "accepted": "accepted",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="cassettes or logs, or folders of them")
    parser.add_argument("--only", choices=("cache", "secrets"), help="run one of the two checks")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        choices=get_args(FindingKind),
        metavar="KIND",
        help="leave out a kind of finding, such as sliding-window; may be repeated",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="also fail on accepted answers, and on findings that the app did not cause",
    )
    parser.add_argument("--each", action="store_true", help="also list each finding of each cassette")
    add_json_option(parser)


def _print(path: Path, findings: list[Finding], found: list[leaks.Leak], accepted: list[int]) -> None:
    print(one_line(str(path), 4096))
    if accepted:
        print(
            f"  [accepted] Call {', '.join(map(str, accepted))}: the answer was given for an earlier request."
        )
    for leak in found:
        print(f"  [secret] Call {leak.call}: {leak.characters} characters in {one_line(leak.place)}.")
    for finding in findings:
        print(f"  [{finding.kind}] {indent(printable(str(finding)), '    ').lstrip()}")


def _print_totals(totals: Counter[str], only: str | None, errors: int) -> None:
    if short := totals["below_minimum"]:
        print(f"Still too short to cache, which needs no fix: {counted(short, 'prompt')}.")
    parts = [counted(totals["faults"], "cache problem")] if only != "secrets" else []
    parts += [counted(totals["secrets"], "secret")] if only != "cache" and totals["cassettes"] else []
    parts += [f"{totals[name]:,} {label}" for name, label in _LABELS.items() if totals[name]]
    parts += [counted(totals["bad_rows"], "bad row")] if totals["bad_rows"] else []
    parts += [counted(errors, "error")] if errors else []
    places = [counted(totals["cassettes"], "cassette")] if totals["cassettes"] or not totals["logs"] else []
    places += [counted(totals["logs"], "log")] if totals["logs"] else []
    print(f"Checked {counted(totals['calls'], 'call')} in {' and '.join(places)}: {', '.join(parts)}.")


class _CheckResults:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._rules = current().resolve({}).redact  # a bad option is one error, not one for each file
        self.totals = Counter(dict.fromkeys(_TOTALS, 0))
        self.causes = CauseList()
        self.files: list[tuple[Path, CheckedFile]] = []  # those with something to tell
        self.lacks: Counter[str] = Counter()
        self.unjudged = ""

    def add_cassette(self, path: Path, result: CheckedFile) -> None:
        arguments = self._arguments
        path = path.with_name(parameter_ids.scrubbed(path.name, self._rules))
        result.findings = [finding for finding in result.findings if finding.kind not in arguments.ignore]
        self.totals.update(map(category, result.findings))
        self.totals.update(
            cassettes=1, calls=result.calls, secrets=len(result.leaks), accepted=len(result.accepted)
        )
        self.causes.bill += result.bill
        for cause, conversations in result.causes.items():
            if cause.kind not in arguments.ignore:
                self.causes.add(cause, CausePlace(str(path), conversations))
        if not arguments.json:
            told = (one for one in result.findings if category(one) not in ("expected", "below_minimum"))
            result.findings = list(told) if arguments.each else []
            result.accepted = result.accepted if arguments.strict else []
        if result.findings or result.leaks or result.accepted:
            self.files.append((path, result))

    def add_log(self, result: CheckedLog, files: int) -> None:
        self.totals.update(logs=files, calls=result.calls, bad_rows=result.bad_rows)
        self.causes.bill += result.bill
        self.lacks, self.unjudged = result.lacks, wording.unjudged(result.lacks, result.calls)
        for cause, conversations in result.causes.items():
            if cause.kind not in self._arguments.ignore:
                self.totals[category(cause.example)] += cause.calls
                self.causes.add(cause, CausePlace(None, conversations))


def _as_data(path: Path, result: CheckedFile) -> dict[str, object]:
    return {
        "file": str(path),
        "findings": list(map(asdict, result.findings)),
        "secrets": list(map(asdict, result.leaks)),
        "accepted": result.accepted,
    }


def run(arguments: argparse.Namespace) -> int:
    found, batch = _CheckResults(arguments), Batch(arguments.paths, with_logs=True)
    for source, result in batch.map(partial(check, only=arguments.only), "Checking"):
        found.add_cassette(source.path, result)
    if batch.logs and arguments.only == "secrets":
        batch.fail(next(iter(batch.logs)), "Only cassettes are searched for secrets, and not logs.")
    elif batch.logs:
        found.add_log(batch.read_log(check_log), len(batch.logs))
    totals = found.totals
    if arguments.json:
        files = [_as_data(*pair) for pair in found.files]
        data = {"totals": totals, **found.causes.as_data(), "lacks": found.lacks, "files": files}
        print_json(data | {"errors": batch.errors})
    else:
        for line in filter(None, [*found.causes.lines(), found.unjudged]):
            print(line)
        for path, result in found.files:
            _print(path, result.findings, result.leaks, result.accepted)
        _print_totals(totals, arguments.only, len(batch.errors))
    is_doubtful = any(totals[name] for name in _LABELS if name != "expected")
    failed = totals["faults"] or totals["secrets"] or (arguments.strict and is_doubtful)
    return batch.status or (FOUND if failed else 0)
