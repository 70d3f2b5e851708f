"""`cuemark report`: an HTML page about cassettes and logs."""

from __future__ import annotations

import argparse
from pathlib import Path

from cuemark.cli import print_json
from cuemark.cli.batch import Batch
from cuemark.loading import load_by_test
from cuemark.review.page import html
from cuemark.review.page.entry import PageEntry, entry_of
from cuemark.review.page.logs import PageLog, page_log
from cuemark.storage.logs.reading import Log
from cuemark.wire.text import shown_path

_PRINTED = ("totals", "waste", "causes", "tests")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        default=["cassettes"],
        metavar="PATH",
        help="files or folders; cassettes by default",
    )
    parser.add_argument(
        "-o",
        "--to",
        type=Path,
        default=Path("cuemark-report.html"),
        metavar="FILE",
        help="%(default)s by default",
    )
    parser.add_argument("--json", action="store_true", help="also print the totals and each test's figures")


def _entries(path: Path) -> list[PageEntry]:
    file = shown_path(path)
    return [entry_of(part, test or file, test and file) for test, part in load_by_test(path).items()]


def _read_log(log: Log) -> tuple[PageLog, list[str]]:
    """With its bad rows, which are known once it has been read."""
    return page_log(log), log.problems


def run(arguments: argparse.Namespace) -> int:
    html.check_target(arguments.to)
    batch = Batch(arguments.paths, with_logs=True)
    entries = [entry for _, found in batch.map(_entries, "Reading") for entry in found]
    log, bad_rows = batch.read_log(_read_log) if batch.logs else (None, [])
    result: dict[str, object] = {"report": None, "errors": batch.errors}
    has_calls = entries or (log and log.whole["summary"]["calls"])
    if has_calls or not batch.errors:  # otherwise an earlier report is worth more than an empty one
        problems = [failure["error"] for failure in batch.errors] + bad_rows
        index = html.write(arguments.to, entries, problems, map(shown_path, batch.skipped), log)
        result |= {"report": str(arguments.to), **{name: index[name] for name in _PRINTED}}
        if not arguments.json:
            print(html.headline(arguments.to, index["totals"]))
    if arguments.json:
        print_json(result)
    return batch.status
