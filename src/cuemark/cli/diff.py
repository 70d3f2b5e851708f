"""`cuemark diff`: what changed since a commit, or between two cassettes or folders."""

from __future__ import annotations

import argparse
import filecmp
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuemark.cli import FOUND, OK, TROUBLE, add_json_option, complain, git, print_json
from cuemark.cli.batch import Batch
from cuemark.errors import CassetteError, OptionError
from cuemark.loading import load
from cuemark.review import changes as review
from cuemark.review.comparison import CallChange, compare
from cuemark.storage.fileformat import document
from cuemark.storage.importers import reading
from cuemark.wire.diff import ABSENT
from cuemark.wire.text import counted, one_line

_SHOWN = 12  # differences of one call, in text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [GIT_REF] [--markdown | --json] [--full]\n       %(prog)s A B [--json]"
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


def _as_lines(change: CallChange) -> Iterator[str]:
    summary = one_line(change.summary)
    if change.before is None or change.after is None:
        number, how = (change.after, "added") if change.before is None else (change.before, "removed")
        yield f"Call {number} is {how}: {summary}"
        return
    moved = "" if change.before == change.after else f" (was {change.before})"
    yield f"Call {change.after}{moved}: {summary}"
    for wanted in ("request", "answer"):
        found = [difference for part, difference in change.differences if part == wanted]
        for difference in found[:_SHOWN]:
            before, after = difference.lines()
            path = one_line(difference.path)
            if path.startswith("usage."):
                yield f"  {path}: {before} -> {after}"
            else:
                yield from (f"  {wanted} {path}:", f"    - {before}", f"    + {after}")
        if len(found) > _SHOWN:
            yield f"  and {len(found) - _SHOWN:,} more in the {wanted}"


@dataclass(frozen=True, slots=True)
class _Comparer:
    """Compares a file of side A with its partner, which is found by name so that the work pickles small."""

    before: Path
    after: Path
    as_json: bool

    def partner(self, path: Path, *, backwards: bool = False) -> Path | None:
        own, other = (self.after, self.before) if backwards else (self.before, self.after)
        if path == own:
            return other
        same = other / path.relative_to(own)
        twins = (same.with_name(reading.stem(path) + suffix) for suffix in reading.SUFFIXES)
        return next(filter(Path.is_file, (same, *twins)), None)

    def __call__(self, path: Path) -> tuple[Path | None, list[Any]]:
        before, partner = load(path).calls, self.partner(path)
        if partner is None:
            return None, []
        if partner.is_file() and filecmp.cmp(path, partner, shallow=False):
            return partner, []
        try:
            changes = list(compare(before, load(partner).calls))
        except reading.NotACassette as error:  # never to be passed over, as its partner is one
            raise CassetteError(str(error), path=partner) from None
        return partner, [_as_data(c) if self.as_json else "\n".join(_as_lines(c)) for c in changes]


def _exists(path: Path) -> bool:
    reading.read(path)
    return True


def _may_be_cassette(name: str, data: bytes) -> bool:
    """A repository has JSON and YAML of all kinds, and a fault in those is not ours to report."""
    return "cassettes" in Path(name).parts or b'"cuemark"' in data[:200] + data[-200:]


def _since(ref: str, arguments: argparse.Namespace) -> int:
    commit, errors = git.Commit.named(ref), list[dict[str, str]]()
    before, after = dict[str, review.CassetteVersion](), dict[str, review.CassetteVersion]()

    def read(sides: dict[str, review.CassetteVersion], name: str, path: Path, shown: str) -> None:
        try:
            if _may_be_cassette(name, document.read(path) or b""):
                sides[name] = review.CassetteVersion.read(path, name)
        except reading.NotACassette:
            pass
        except CassetteError as error:
            errors.append({"file": name, "error": str(error).replace(str(path), shown)})
            complain(errors[-1]["error"])

    names = commit.changed()
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, data) in enumerate(commit.contents(names)):
            (copy := Path(scratch, f"{number}{Path(name).suffix}")).write_bytes(data)
            read(before, name, copy, f"{ref}:{name}")
    for name in names:
        if (path := commit.top / name).is_file() and not path.is_symlink():
            read(after, name, path, name)
    for error in errors:  # so that its other side does not pass for added or removed
        before.pop(error["file"], None)
        after.pop(error["file"], None)
    pairs = review.paired(before, after)
    changed = [pair for pair in pairs if pair.is_changed]
    if arguments.json:
        files = [
            {"before": one.before.name, "after": one.after.name, "changes": list(map(_as_data, one.changes))}
            for one in changed
        ]
        sums = {side: review.totals(getattr(one, side) for one in changed) for side in ("before", "after")}
        print_json({"totals": sums, "files": files, "errors": errors})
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
    if arguments.markdown or arguments.full:
        raise OptionError("--markdown and --full are for `cuemark diff [GIT_REF]`, not for two paths.")
    before, after = Path(arguments.before), arguments.after
    if before.is_dir() != after.is_dir():
        odd = after if before.is_dir() else before
        raise CassetteError(f"diff compares two files or two folders, and {odd} is no folder.")
    comparer, files = _Comparer(before, after, arguments.json), list[dict[str, Any]]()
    old = Batch([before], may_be_empty=True)
    new = Batch([after] if before.is_dir() else [], may_be_empty=True)
    compared = 0
    for source, (partner, changes) in old.map(comparer, "Comparing"):
        compared += 1
        if changes or not partner:
            files.append({"before": str(source.path), "after": partner and str(partner), "changes": changes})
    new.sources = [s for s in new.sources if not comparer.partner(s.path, backwards=True)]
    files += [{"before": None, "after": str(s.path), "changes": []} for s, _ in new.map(_exists, "Reading")]
    errors = old.errors + new.errors
    if not compared and not files and not errors:
        raise CassetteError(f"There is no cassette in {before} or {after}.")
    if arguments.json:
        print_json({"files": files, "errors": errors})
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
