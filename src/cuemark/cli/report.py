"""`cuemark report`: an HTML page about cassette files."""

from __future__ import annotations

import argparse
from pathlib import Path

from cuemark.cli import print_json
from cuemark.cli.batch import Batch
from cuemark.loading import load_by_test
from cuemark.review.page import html
from cuemark.review.page.entry import PageEntry, entry_of
from cuemark.wire.text import shown_path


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


def run(arguments: argparse.Namespace) -> int:
    html.check_target(arguments.to)
    batch = Batch(arguments.paths)
    entries = [entry for _, found in batch.map(_entries, "Reading") for entry in found]
    result: dict[str, object] = {"report": None, "errors": batch.errors}
    if entries or not batch.errors:  # otherwise an earlier report is worth more than an empty one
        problems = [failure["error"] for failure in batch.errors]
        index = html.write(arguments.to, entries, problems, map(shown_path, batch.skipped))
        result |= {"report": str(arguments.to), "totals": index["totals"], "tests": index["tests"]}
        if not arguments.json:
            print(html.headline(arguments.to, index["totals"]))
    if arguments.json:
        print_json(result)
    return batch.status
