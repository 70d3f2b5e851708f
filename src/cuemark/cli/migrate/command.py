"""`cuemark migrate`: run a suite on vcrpy, store what it sends and gets, and check it on cuemark."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cuemark import portable
from cuemark.cli import FOUND, OK, TROUBLE, complain
from cuemark.cli.batch import Progress
from cuemark.cli.migrate import cassettes, keys, old_files, runs, secrets, volatile
from cuemark.cli.migrate.calls import groups_of
from cuemark.cli.migrate.runs import COLLECTION, RunNotes, RunOptions
from cuemark.cli.migrate.settings import ProjectSettings
from cuemark.errors import CassetteError
from cuemark.matching import config
from cuemark.matching.config.run import Run
from cuemark.secrets import parameter_ids
from cuemark.secrets.redaction import Redactor
from cuemark.secrets.roles import Rules
from cuemark.wire.text import counted, one_line

_MAX_TRIES = 4  # an app stops at the first key that it lacks, so each run may show one more
_MAX_LINES = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pytest", nargs="*", metavar="PYTEST_ARGS", help="arguments for pytest, after --")


def _run(label: str, arguments: Sequence[str], options: RunOptions) -> tuple[RunNotes, str]:
    print(f"{label} ...", file=sys.stderr, flush=True)
    progress = Progress("  Ran", "tests")
    try:
        return runs.run(arguments, options, progress.show)
    finally:
        progress.clear()


def _needing_vcrpys_answers(first: RunNotes, plain: RunNotes) -> set[str]:
    tests = [plain.tests[name] for name in plain.passed - first.passed]
    if not all(test.calls for test in tests):  # a shared fixture made its calls, during another test
        tests += [test for test in plain.tests.values() if any(call.is_block for call in test.calls)]
    return {test.id for test in tests}


def _run_on_vcrpy(arguments: Sequence[str]) -> tuple[RunNotes, RunNotes]:
    """Two runs in which the tests have the keys that they need."""
    given: dict[str, set[str]] = {}
    first, ending = _run("Running the suite on vcrpy", arguments, RunOptions(is_on_vcrpy=True))
    for _ in range(_MAX_TRIES):
        if (more := keys.wanted(first, given)) == given:
            break
        again, ending = _run(
            "Running it with placeholder keys", arguments, RunOptions(is_on_vcrpy=True, placeholders=more)
        )
        if again.passed <= first.passed and keys.wanted(again, more) == more:
            break
        first, given = again, more
    if not any(test.calls for test in first.tests.values()):
        _report_children(first, Run(str(first.root)).resolve({}).redact)
        raise CassetteError(
            f"vcrpy replayed no call, so there is nothing to move. pytest ended with:\n{ending}"
        )
    options = RunOptions(is_on_vcrpy=True, placeholders=given)
    if any(test.outcome == "failed" for test in first.tests.values()):
        everyone = replace(options, as_is={test.id for test in first.tests.values()})
        plain, _ = _run("Running it with vcrpy's own choice of answers", arguments, everyone)
        if as_is := _needing_vcrpys_answers(first, plain):
            options = replace(options, as_is=as_is)
            first, _ = _run("Running it with those answers where a test needs them", arguments, options)
        for name, test in plain.tests.items():  # vcrpy's own refusal says more than ours
            if test.outcome == "failed" and name in first.tests:
                first.tests[name].why = test.why
    return first, _run("Running it again, to see what changes", arguments, options)[0]


def _choose_settings(settings: ProjectSettings, first: RunNotes, second: RunNotes) -> None:
    settings.set("vcr_marker", True)
    if keys.read_outside(first) and not settings.has("placeholders"):
        settings.set("placeholders", "run")
    # What changes between runs is no secret, and a rule must not quote what is one.
    rules = volatile.rules_for(first, second, settings.checked())
    groups = groups_of(first, volatile.with_rules(settings.checked(), rules))
    if exposed := [hidden for group in groups.values() for hidden in secrets.exposed(group) if hidden.rule]:
        for hidden in exposed:
            settings.add(f"redact.{hidden.kind}", [hidden.rule])
        rules = volatile.rules_for(first, second, settings.checked())
    settings.add("volatile", rules)


def _calls_outside(before: RunNotes, after: RunNotes) -> set[str]:
    """The tests without a cassette that fail for calling a model. vcrpy let them."""
    failed = {name for name, test in after.tests.items() if "CassetteMiss" in test.why}
    return {
        name for name, test in before.tests.items() if name in failed and not test.cassette and not test.calls
    }


def _shown(name: str, rules: Rules) -> str:
    return one_line(parameter_ids.scrubbed(name, rules), 400)


def _list(paths: Iterable[Path]) -> None:
    for path in paths:
        print(f"  {one_line(portable.relative(path, Path.cwd()), 8192)}")


def _report_children(notes: RunNotes, rules: Rules) -> None:
    for name, test in notes.tests.items():
        if test.child_files:
            parent = _shown(name, rules) or "the suite"
            print(f"\nNot moved: a child process of {parent} stays on vcrpy, and reads")
            _list(sorted(test.child_files))


def _report_old_files(before: RunNotes, after: RunNotes, written: cassettes.WriteResult) -> None:
    unread = old_files.no_longer_read(before, after)
    safe = [path for path in unread if before.answers.get(path, set()) <= written.answers]
    if richer := sorted({*unread} - {*safe}):
        print(f"\nNot read any more, but with answers that were not moved: {counted(len(richer), 'file')}.")
        _list(richer)
    print(f"\nSafe to delete: {counted(len(safe), 'old file')}.")
    _list(safe)


def _report_differences(before: RunNotes, after: RunNotes, rules: Rules) -> bool:
    scrub = Redactor(rules, os.environ).text
    lost, total = sorted(before.passed - after.passed), len(before.passed)
    print(f"\nOf {counted(total, 'test')} that passed on vcrpy, {total - len(lost):,} passed on cuemark.")
    for name in lost:
        test = after.tests.get(name)
        why = test.why if test and test.why else after.tests[COLLECTION].why or "It did not run."
        print(f"\n{_shown(name, rules)}")
        for line in scrub(why).strip().splitlines()[:_MAX_LINES]:
            print(f"  {one_line(line, 200)}")
    failed = sorted(name for name, test in before.tests.items() if test.outcome == "failed")
    if failed:
        print(f"\n{counted(len(failed), 'test')} failed on vcrpy, offline:")
    for name in failed:
        now = "passes now" if name in after.passed else scrub(before.tests[name].why).partition("\n")[0]
        print(f"  {_shown(name, rules)}: {one_line(now, 120)}")
    if live := _calls_outside(before, after):
        print(
            f'{counted(len(live), "test")} called a model with no cassette. To allow that: unmarked = "live".'
        )
    for line in scrub(before.tests[COLLECTION].why).splitlines():
        print(f"Not collected: {one_line(line, 400)}")
    return bool(lost)


def _report_written(written: cassettes.WriteResult, settings: ProjectSettings) -> None:
    print(f"Wrote {counted(written.calls, 'call')} in {counted(len(written.files), 'cassette')}.")
    if written.kept:
        print(f"Kept the calls that cuemark already has for {counted(written.kept, 'test')}.")
    if written.drifted:
        print(
            f"{counted(written.drifted, 'call')} had drifted from the recorded request, and got an accepted "
            "answer. `cuemark check --strict` lists them; `pytest --cassette-record=missing` records them."
        )
    if written.refused:
        print(f"{counted(written.refused, 'call')} that vcrpy refused will be refused again.")
    if written.ignored:
        print("These values change on each run. Each is ignored in its test, until that is recorded again:")
    for line in written.ignored:
        print(f"  {one_line(line, 400)}")
    if settings.changed:
        print(f"In [tool.cuemark] of {portable.relative(settings.path, Path.cwd())}:")
    for line in settings.changed:
        print(f"  {one_line(line, 400)}")
    for error in written.errors:
        complain(error)


def run(arguments: argparse.Namespace) -> int:
    first, second = _run_on_vcrpy(arguments.pytest)
    settings, project = ProjectSettings(first.root), Run(str(first.root))
    config.runs.append(lambda: project)
    try:
        print("Writing cassettes ...", file=sys.stderr, flush=True)
        _choose_settings(settings, first, second)
        groups = groups_of(first, settings.checked())
        ignored = volatile.rules_of_calls(groups, groups_of(second, settings.checked()))
        rules = settings.checked().get("redact", Rules())
        written = cassettes.write(first, groups, ignored, rules)
    finally:
        config.runs.pop()
    settings.save()
    on_cuemark = [*arguments.pytest, "--cassette-record=none"]
    after, _ = _run("Running the suite on cuemark", on_cuemark, RunOptions(is_on_vcrpy=False))
    if _calls_outside(first, after) & first.passed and not settings.has("unmarked"):
        settings.set("unmarked", "live")
        settings.save()
        after, _ = _run(
            "Running it again, with calls allowed outside cassettes",
            on_cuemark,
            RunOptions(is_on_vcrpy=False),
        )
    _report_written(written, settings)
    differs = _report_differences(first, after, rules)
    _report_children(first, rules)
    _report_old_files(first, after, written)
    return TROUBLE if written.errors else FOUND if differs else OK
