"""`cuemark import`: other recorders' files as cuemark cassettes. `cuemark migrate` moves a suite."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from cuemark.cli import converting, destinations
from cuemark.cli.batch import Batch
from cuemark.matching.config.run import current
from cuemark.session.files import foreign
from cuemark.storage.fileformat.contents import Row, render
from cuemark.storage.importers import reading


def configure(parser: argparse.ArgumentParser) -> None:
    converting.configure(parser, "the folder of cuemark's cassettes (default: cassettes)")
    parser.add_argument("--tenant", help="store the calls for this value of the `tenant` option")


def _convert(path: Path, tenant: str | None) -> converting.Output:
    file = reading.read(path)
    if not isinstance(file, reading.Foreign):
        raise reading.NotACassette(f"{path} is a cuemark cassette already.", path=path)
    converted = foreign.convert(file, path, current().resolve({} if tenant is None else {"tenant": tenant}))
    rows = list(map(Row.of, converted.recordings))
    return converting.Output(render(rows), len(rows), converted.notes)


def run(arguments: argparse.Namespace) -> int:
    current().resolve({})  # a bad option is one error, not one for each file
    batch, convert = Batch(arguments.paths), partial(_convert, tenant=arguments.tenant)
    done = list(batch.map(convert, "Converting"))
    is_ours = arguments.to and destinations.absolute(arguments.to).name == destinations.FOLDER
    project = destinations.absolute(arguments.to).parent if is_ours else Path.cwd()
    writer = converting.OutputWriter(batch, arguments, (source.path for source, _ in done))
    for source, cassette in done:
        writer.write(
            source.path,
            (arguments.to or project / destinations.FOLDER) / destinations.of_import(source, project),
            cassette,
        )
    return writer.finish()
