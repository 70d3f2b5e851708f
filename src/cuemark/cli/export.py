"""`cuemark export`: cassettes that vcrpy replays."""

from __future__ import annotations

import argparse
from pathlib import Path

from cuemark import loading
from cuemark.cli import converting, destinations
from cuemark.cli.batch import Batch
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading, vcr_writing


def configure(parser: argparse.ArgumentParser) -> None:
    converting.configure(parser, "write here, under the same names (default: where pytest-recording looks)")
    parser.add_argument(
        "--no-collect", action="store_true", help="name files by their paths, without importing test modules"
    )


def _convert(path: Path, user: str = "") -> converting.Output:
    file = reading.read(path)
    if not isinstance(file, StoredCalls):
        raise reading.NotACassette(f"{path} is not a cuemark cassette.", path=path)
    calls, notes = loading.for_vcrpy(file, user)
    return converting.Output(vcr_writing.render(calls), len(calls), notes)


def run(arguments: argparse.Namespace) -> int:
    batch = Batch(arguments.paths)
    done = list(batch.map(_convert, "Converting"))
    originals = [destinations.absolute(source.path) for source, _ in done]
    users, failed = ({}, False) if arguments.to or arguments.no_collect else destinations.users_of(originals)
    writer = converting.OutputWriter(batch, arguments, originals)
    for source, converted in done:
        tests = users.get(destinations.absolute(source.path), [])
        for test in tests:
            is_shared = test.ours.parent.name != test.source.stem or len(tests) > 1
            writer.write(
                source.path, test.theirs, _convert(source.path, test.user) if is_shared else converted
            )
        if not tests:
            writer.write(source.path, destinations.of_export(source, arguments.to), converted)
    return writer.finish(failed)
