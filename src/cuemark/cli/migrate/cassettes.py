"""Writing the cassettes of a moved suite. Calls that cuemark has recorded or moved are never replaced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from cuemark.cli.migrate import secrets
from cuemark.cli.migrate.calls import CallGroup, CallGroups, Ignored
from cuemark.cli.migrate.keys import read_outside
from cuemark.cli.migrate.runs import MovedTest, RunNotes
from cuemark.errors import CassetteError
from cuemark.plugin.files import naming
from cuemark.secrets import parameter_ids
from cuemark.secrets.roles import Rules
from cuemark.session.files.calls import recordings_of
from cuemark.storage import disk
from cuemark.storage.fileformat.contents import Row, StoredCalls, render
from cuemark.wire.messages import Context


@dataclass(slots=True)
class WriteResult:
    files: set[Path] = field(default_factory=set)
    calls: int = 0
    drifted: int = 0
    refused: int = 0
    kept: int = 0  # tests that had their calls already
    ignored: list[str] = field(default_factory=list)  # tests, each with a rule of its own
    errors: list[str] = field(default_factory=list)
    answers: set[str] = field(default_factory=set)  # the digests of the old calls that our files hold


def _is_imported(file: StoredCalls) -> bool:
    """`cuemark import` copies the old file's requests, which may have drifted. It knows no credentials."""
    return all(file.context(index) == Context() for index in range(len(file.rows)))


def _rows(
    group: CallGroup, test: MovedTest, keys: set[str], ignored: list[tuple[str, ...]], written: WriteResult
) -> list[Row]:
    calls = []
    for moved, rules in zip(group.calls, ignored, strict=True):
        credentials = tuple(sorted(keys | moved.played.credentials))
        drift = group.drift(moved, () if test.reads_requests else rules)  # it may expect the old value
        context = Context(accepted=bool(drift), credentials=credentials, ignored=rules)
        if test.reads_requests:
            context = replace(context, earlier_body=group.earlier_body(moved))
        calls.append((replace(moved.call, context=context), moved.keyed))
        written.calls += 1
        written.drifted += context.accepted
        written.refused += not moved.played.stored
    users = [parameter_ids.scrubbed(test.id, group.options.redact)] if group.is_block and test.id else []
    return [Row.of(one, users) for one in group.keying.recordings(calls)]


def _held_already(group: CallGroup, file: StoredCalls) -> Iterator[str]:
    """The old answers that our file already has. The test may have been recorded again since."""
    bodies = {recording.response.body for recording in recordings_of(file)}
    with suppress(CassetteError):  # a hook's
        recordings = group.keying.recordings([(moved.call, moved.keyed) for moved in group.calls])
        for moved, recording in zip(group.calls, recordings, strict=True):
            if recording.response.body in bodies:
                yield moved.played.answer


def _without_secret(path: Path, name: str, rules: Rules) -> Path:
    """Apply the project's `redact` rules to the file's name. The run on vcrpy knew only the built-in ones."""
    return naming.without_secret(path, name.partition("::")[2], rules, may_rename=True)


def _for_no_keys(notes: RunNotes, rules: Rules) -> Iterator[Path]:
    """The empty cassettes of tests that passed with no key. With no file they would get placeholders."""
    used = {key for test in notes.tests.values() for key in test.keys_read}
    for name in notes.passed:
        test = notes.tests[name]
        if test.cassette and not test.calls and not test.keys_read and test.keys_missing & used:
            yield _without_secret(test.cassette, name, rules)


def write(notes: RunNotes, groups: CallGroups, ignored: Ignored, redact: Rules) -> WriteResult:
    written, by_file = WriteResult(), dict[Path, dict[str, tuple[CallGroup, list[tuple[str, ...]]]]]()
    for (path, name), group in groups.items():
        place = path if group.is_block else _without_secret(path, name, group.options.redact)
        by_file.setdefault(place, {})[name] = group, ignored[path, name]
        written.answers |= group.needless
    for_the_run = read_outside(notes)
    for path in _for_no_keys(notes, redact):
        with disk.locked(path):
            if not path.exists():
                disk.replace(path, render([]))
    for path, users in by_file.items():
        try:
            with disk.locked(path):
                file = StoredCalls(path, path.read_bytes() if path.exists() else None)
                file = StoredCalls(path, None) if _is_imported(file) else file
                rows, answers = [], set[str]()
                for user, (group, rules) in users.items():
                    test, name = notes.tests[user], parameter_ids.scrubbed(user, group.options.redact)
                    ids = {test.id, parameter_ids.hidden(test.id)}
                    if any(not row.tests or ids.intersection(row.tests) for row in file.rows):
                        written.kept += 1
                        answers.update(_held_already(group, file))
                    elif why := max((one.played.objection for one in group.calls), default=""):
                        written.errors.append(f"{name} is not moved. {why}")
                    elif hidden := next(secrets.exposed(group), None):
                        written.errors.append(
                            f"{name} is not moved: the project hides a value in {hidden.place}, and cuemark "
                            "would store it. Add a `redact` rule to [tool.cuemark], and migrate again."
                        )
                    else:
                        answers.update(moved.played.answer for moved in group.calls)
                        rows += _rows(group, test, test.keys_read | for_the_run, rules, written)
                        written.ignored += [f"{name}: {one}" for one in dict.fromkeys(chain(*rules))]
                if rows:
                    disk.replace(path, file.with_rows([*file.rows, *rows]).data or b"")
                    written.files.add(path)
                written.answers |= answers
        except (CassetteError, OSError) as error:
            written.errors.append(f"Cannot write {path}: {error}")
    return written
