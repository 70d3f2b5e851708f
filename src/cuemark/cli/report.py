"""`cuemark report`: an HTML page about cassette files."""

from __future__ import annotations

import argparse
from pathlib import Path

from cuemark.cli import print_json
from cuemark.cli.batch import Batch
from cuemark.engine.diagnosis import shown_path
from cuemark.engine.loading import load
from cuemark.report import page
from cuemark.report.entry import Entry, entry_of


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


def _entry(path: Path) -> Entry:
    return entry_of(load(path), shown_path(path))


def run(arguments: argparse.Namespace) -> int:
    page.check_target(arguments.to)
    batch = Batch(arguments.paths)
    entries = [entry for _, entry in batch.map(_entry, "Reading")]
    result: dict[str, object] = {"report": None, "errors": batch.errors}
    if entries:  # otherwise an earlier report is worth more than an empty one
        index = page.write(arguments.to, entries, [failure["error"] for failure in batch.errors])
        result |= {"report": str(arguments.to), "totals": index["totals"], "tests": index["tests"]}
        if not arguments.json:
            print(page.headline(arguments.to, index["totals"]))
    if arguments.json:
        print_json(result)
    return batch.status
