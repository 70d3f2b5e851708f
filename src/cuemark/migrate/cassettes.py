"""Writing the cassettes of a moved suite. Calls that cuemark has recorded or moved are never replaced."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.fileformat.contents import Row, StoredCalls, render
from cuemark.migrate import secrets
from cuemark.migrate.calls import Ignored, Part, Parts
from cuemark.migrate.keys import read_outside
from cuemark.migrate.notes import Notes, Test
from cuemark.store import disk
from cuemark.wire.messages import Context


@dataclass(slots=True)
class Written:
    files: set[Path] = field(default_factory=set)
    calls: int = 0
    drifted: int = 0
    refused: int = 0
    kept: int = 0  # tests that had their calls already
    ignored: list[str] = field(default_factory=list)  # tests, each with a rule of its own
    errors: list[str] = field(default_factory=list)


def _is_imported(file: StoredCalls) -> bool:
    """`cuemark import` copies the old file's requests, which may have drifted. It knows no credentials."""
    return all(file.context(index) == Context() for index in range(len(file.rows)))


def _rows(
    part: Part, test: Test, keys: set[str], ignored: list[tuple[str, ...]], written: Written
) -> list[Row]:
    calls = []
    for moved, rules in zip(part.calls, ignored, strict=True):
        credentials = tuple(sorted(keys | moved.played.credentials))
        drift = part.drift(moved, () if test.reads_requests else rules)  # it may expect the old value
        context = Context(accepted=bool(drift), credentials=credentials, ignored=rules)
        if test.reads_requests:
            context = replace(context, earlier_body=part.earlier_body(moved))
        calls.append((replace(moved.call, context=context), moved.keyed))
        written.calls += 1
        written.drifted += context.accepted
        written.refused += not moved.played.stored
    return [
        Row.of(one, [test.id] if part.is_block and test.id else []) for one in part.keying.recordings(calls)
    ]


def _for_no_keys(notes: Notes) -> set[Path]:
    """A test with no cassette gets the keys of its neighbours. One that passed without them must not."""
    used = {key for test in notes.tests.values() for key in test.keys_read}
    idle = (test for name in notes.passed if not (test := notes.tests[name]).calls and not test.keys_read)
    return {
        one.cassette for one in idle if one.cassette and one.keys_missing & used and not one.cassette.exists()
    }


def write(notes: Notes, parts: Parts, ignored: Ignored) -> Written:
    written, by_file = Written(), dict[Path, dict[str, Part]]()
    for (path, name), part in parts.items():
        by_file.setdefault(path, {})[name] = part
    for_the_run = read_outside(notes)
    for path in _for_no_keys(notes):
        with disk.locked(path):
            disk.replace(path, render([]))
    for path, users in by_file.items():
        try:
            with disk.locked(path):
                file = StoredCalls(path, path.read_bytes() if path.exists() else None)
                file = StoredCalls(path, None) if _is_imported(file) else file
                rows = []
                for name, part in users.items():
                    test = notes.tests[name]
                    if any(not row.tests or test.id in row.tests for row in file.rows):
                        written.kept += 1
                    elif why := max((one.played.objection for one in part.calls), default=""):
                        written.errors.append(f"{name} is not moved. {why}")
                    elif hidden := next(secrets.exposed(part), None):
                        written.errors.append(
                            f"{name} is not moved: the project hides a value in {hidden.place}, and cuemark "
                            "would store it. Add a `redact` rule to [tool.cuemark], and migrate again."
                        )
                    else:
                        rules = ignored[path, name]
                        rows += _rows(part, test, test.keys_read | for_the_run, rules, written)
                        written.ignored += [f"{name}: {one}" for one in dict.fromkeys(chain(*rules))]
                if rows:
                    disk.replace(path, file.with_rows([*file.rows, *rows]).data or b"")
                    written.files.add(path)
        except (CassetteError, OSError) as error:
            written.errors.append(f"Cannot write {path}: {error}")
    return written
