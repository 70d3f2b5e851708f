"""`cuemark diff`: what changed since a commit, or between two cassettes or folders."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from cuemark.cli import FOUND, OK, TROUBLE, add_json_option, complain, print_json
from cuemark.cli.batch import Batch
from cuemark.errors import CassetteError, OptionError
from cuemark.review import changes as review
from cuemark.review import git
from cuemark.review.comparison import CallChange, PathPair, compare
from cuemark.storage.importers import reading
from cuemark.wire.diff import ABSENT
from cuemark.wire.text import counted, one_line

_SHOWN = 12  # differences of one call, in text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [GIT_REF | A B] [--markdown | --json] [--full]"
    parser.add_argument(
        "before",
        nargs="?",
        default="HEAD",
        metavar="GIT_REF | A",
        help="the commit to compare with (default: HEAD); or a cassette, or a folder of them",
    )
    parser.add_argument("after", nargs="?", metavar="B", type=Path, help="another; the formats may differ")
    parser.add_argument("--markdown", action="store_true", help="print a comment for a pull request")
    parser.add_argument("--full", action="store_true", help="list every change and every cassette")
    add_json_option(parser)


def _as_data(change: CallChange) -> dict[str, Any]:
    listed = []
    for part, difference in change.differences:
        sides = {"before": difference.before, "after": difference.after}
        listed.append(
            {"part": part, "path": difference.path} | {n: v for n, v in sides.items() if v is not ABSENT}
        )
    return {"before": change.before, "after": change.after, "summary": change.summary, "differences": listed}


def _as_lines(change: CallChange, is_full: bool) -> Iterator[str]:
    summary = one_line(change.summary)
    if change.before is None or change.after is None:
        number, how = (change.after, "added") if change.before is None else (change.before, "removed")
        yield f"Call {number} is {how}: {summary}"
        return
    moved = "" if change.before == change.after else f" (was {change.before})"
    yield f"Call {change.after}{moved}: {summary}"
    for wanted in ("request", "answer"):
        found = [difference for part, difference in change.differences if part == wanted]
        for difference in found if is_full else found[:_SHOWN]:
            if difference.path.startswith("usage."):
                yield f"  {one_line(difference.path)}: {' -> '.join(difference.lines())}"
            else:
                yield from difference.printed(f"{wanted} ", indent="  ")
        if len(found) > _SHOWN and not is_full:
            yield f"  and {len(found) - _SHOWN:,} more in the {wanted}; --full lists them"


def _compared(path: Path, sides: PathPair, as_json: bool, is_full: bool) -> tuple[Path | None, list[Any]]:
    """Runs in a worker process, so it returns only what is printed."""
    partner, changes = sides.compare(path)
    return partner, [_as_data(one) if as_json else "\n".join(_as_lines(one, is_full)) for one in changes]


def _exists(path: Path) -> bool:
    reading.read(path)
    return True


def _pair(before: str | None, after: str | None) -> review.CassettePair:
    """Partners get one name, since neither was renamed."""
    name = after or before or ""
    old, new = (
        review.CassetteVersion.read(Path(path), name) if path else review.CassetteVersion()
        for path in (before, after)
    )
    return review.CassettePair(old, new, list(compare(old.calls, new.calls)) if before and after else [])


def _since(ref: str, arguments: argparse.Namespace) -> int:
    commit = git.Commit.named(ref)
    pairs, errors = git.changes_since(commit, ref)
    for error in errors:
        complain(error["error"])
    changed = [pair for pair in pairs if pair.is_changed]
    if arguments.json:
        files = [
            {"before": one.before.name, "after": one.after.name, "changes": list(map(_as_data, one.changes))}
            for one in changed
        ]
        before, after = review.totals_of_sides(changed)
        print_json({"totals": {"before": before, "after": after}, "files": files, "errors": errors})
    else:
        if changed or not errors:
            lines = review.report(
                pairs, commit.id[:8], is_markdown=arguments.markdown, is_full=arguments.full
            )
            print(*lines, sep="\n")
        if errors:
            print(f"\n{counted(len(errors), 'file')} could not be read.")
    return TROUBLE if errors else FOUND if changed else OK


def run(arguments: argparse.Namespace) -> int:
    if arguments.markdown and arguments.json:
        raise OptionError("Give --markdown or --json, not both.")
    if arguments.after is None:
        return _since(arguments.before, arguments)
    before, after = Path(arguments.before), arguments.after
    if before.is_dir() != after.is_dir():
        odd = after if before.is_dir() else before
        raise CassetteError(f"diff compares two files or two folders, and {odd} is no folder.")
    sides, files = PathPair(before, after), list[dict[str, Any]]()
    old = Batch([before], may_be_empty=True)
    new = Batch([after] if before.is_dir() else [], may_be_empty=True)
    compared = 0
    for source, (partner, changes) in old.map(
        partial(_compared, sides=sides, as_json=arguments.json, is_full=arguments.full), "Comparing"
    ):
        compared += 1
        if changes or not partner:
            files.append({"before": str(source.path), "after": partner and str(partner), "changes": changes})
    new.sources = [s for s in new.sources if not sides.partner(s.path, backwards=True)]
    files += [{"before": None, "after": str(s.path), "changes": []} for s, _ in new.map(_exists, "Reading")]
    errors = old.errors + new.errors
    if not compared and not files and not errors:
        raise CassetteError(f"There is no cassette in {before} or {after}.")
    if arguments.json:
        print_json({"files": files, "errors": errors})
    elif arguments.markdown:
        pairs = [_pair(file["before"], file["after"]) for file in files]
        if files or not errors:
            print(*review.report(pairs, None, is_markdown=True, is_full=arguments.full), sep="\n")
        if errors:
            print(f"\n{counted(len(errors), 'file')} could not be read.")
    else:
        for file in files:
            names = [one_line(file[side], 4096) for side in ("before", "after") if file[side]]
            if len(names) == 1:
                print(f"{'Removed' if file['before'] else 'Added'}: {names[0]}")
            else:
                print(f"--- {names[0]}", f"+++ {names[1]}", *file["changes"], "", sep="\n")
        if files or not errors:
            print(f"{counted(len(files), 'cassette')} changed." if files else "No differences.")
    return TROUBLE if errors else FOUND if files else OK
