"""`cuemark check`: prompt-cache faults and leaked secrets."""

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
from cuemark.matching.config.run import current
from cuemark.prompt_cache.findings import Finding, FindingKind
from cuemark.review import leaks
from cuemark.review.checking import category, check
from cuemark.secrets import parameter_ids
from cuemark.wire.text import counted, one_line, printable

_MAX_PLACES = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="cassettes, or folders of them")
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
        "--strict", action="store_true", help="also fail on accepted answers and the provider's cache misses"
    )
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


def _print_short_prefixes(short: dict[Path, list[Finding]]) -> None:
    """One short system prompt puts this fault in every cassette of a suite."""
    faults = [finding for findings in short.values() for finding in findings]
    print(f"[below-minimum] {counted(len(faults), 'fault')} in {counted(len(short), 'cassette')}:")
    by_folder = len(short) > _MAX_PLACES
    places = Counter(f"{path.parent}/" if by_folder else str(path) for path in short for _ in short[path])
    for place, count in list(places.items())[:_MAX_PLACES]:
        print(f"  {count:,} in {one_line(place, 4096)}")
    if len(places) > _MAX_PLACES:
        print(f"  and in {counted(len(places) - _MAX_PLACES, 'more folder')}")
    print(f"  The first: {printable(str(faults[0]).splitlines()[0])}")
    print("  Put the cache marker after a longer prefix, or use --ignore below-minimum. --json lists each.")


def _print_totals(totals: Counter[str], only: str | None, errors: int) -> None:
    if short := totals["below_minimum"]:
        print(f"Still too short to cache, which is no fault: {counted(short, 'prompt')}.")
    parts = [counted(totals["faults"], "prompt-cache fault")] if only != "secrets" else []
    parts += [counted(totals["secrets"], "secret")] if only != "cache" else []
    labels = {"expected": "expected", "provider_misses": "missed by the provider", "accepted": "accepted"}
    parts += [f"{totals[name]:,} {label}" for name, label in labels.items() if totals[name]]
    parts += [counted(errors, "error")] if errors else []
    checked = f"{counted(totals['calls'], 'call')} in {counted(totals['cassettes'], 'cassette')}"
    print(f"Checked {checked}: {', '.join(parts)}.")


def run(arguments: argparse.Namespace) -> int:
    rules = current().resolve({}).redact  # a bad option is one error, not one for each file
    batch, files, short = Batch(arguments.paths), [], dict[Path, list[Finding]]()
    totals = Counter(
        cassettes=0, calls=0, faults=0, expected=0, below_minimum=0, provider_misses=0, secrets=0, accepted=0
    )
    for source, result in batch.map(partial(check, only=arguments.only), "Checking"):
        path = source.path.with_name(parameter_ids.scrubbed(source.path.name, rules))
        findings = [finding for finding in result.findings if finding.kind not in arguments.ignore]
        totals.update(map(category, findings))
        totals.update(
            cassettes=1, calls=result.calls, secrets=len(result.leaks), accepted=len(result.accepted)
        )
        if not arguments.json:
            findings = [one for one in findings if category(one) in ("faults", "provider_misses")]
            if found_short := [one for one in findings if one.kind == "below-minimum"]:
                short[path] = found_short
                findings = [one for one in findings if one.kind != "below-minimum"]
        accepted = result.accepted if arguments.strict or arguments.json else []
        if not findings and not result.leaks and not accepted:
            continue
        if arguments.json:
            found = {"findings": list(map(asdict, findings)), "secrets": list(map(asdict, result.leaks))}
            files.append({"file": str(path), **found, "accepted": accepted})
        else:
            _print(path, findings, result.leaks, accepted)
    if arguments.json:
        print_json({"totals": totals, "files": files, "errors": batch.errors})
    else:
        if short:
            _print_short_prefixes(short)
        _print_totals(totals, arguments.only, len(batch.errors))
    is_doubtful = totals["provider_misses"] or totals["accepted"]
    failed = totals["faults"] or totals["secrets"] or (arguments.strict and is_doubtful)
    return batch.status or (FOUND if failed else 0)
