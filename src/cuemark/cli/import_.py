"""`cuemark import`: other recorders' files, and conversations of a log, as cuemark cassettes.

`cuemark migrate` moves a suite.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from cuemark.cli import conversations, converting, destinations
from cuemark.cli.batch import Batch
from cuemark.matching.config.options import Options
from cuemark.matching.config.run import current
from cuemark.session.files import foreign, logs
from cuemark.session.files.calls import calls_of, numbers_in
from cuemark.storage.fileformat.contents import Row, render
from cuemark.storage.importers import reading
from cuemark.storage.logs.reading import Log
from cuemark.wire.messages import Recording


def configure(parser: argparse.ArgumentParser) -> None:
    converting.configure(parser, "the folder of cuemark's cassettes (default: cassettes)")
    parser.add_argument("--tenant", help="store the calls for this value of the `tenant` option")
    conversations.add_option(parser)


def _options(arguments: argparse.Namespace) -> Options:
    return current().resolve({} if arguments.tenant is None else {"tenant": arguments.tenant})


def _output(recordings: list[Recording], notes: list[str]) -> converting.Output:
    return converting.Output(render(list(map(Row.of, recordings))), len(recordings), notes)


def _of_cassette(path: Path, arguments: argparse.Namespace) -> converting.Output:
    file = reading.read(path)
    if not isinstance(file, reading.Foreign):
        raise reading.NotACassette(f"{path} is a cuemark cassette already.", path=path)
    converted = foreign.convert(file.exchanges, path, _options(arguments))
    recordings = converted.recordings
    if arguments.conversation:
        numbers = numbers_in(calls_of(recordings, path), arguments.conversation, path)
        recordings = [recordings[number] for number in numbers]
    return _output(recordings, converted.notes)


def _of_log(log: Log, path: Path, arguments: argparse.Namespace) -> converting.Output:
    ids = arguments.conversation
    found = logs.chosen(log, ids, path) if ids else logs.only_conversation(log, path)
    converted = foreign.convert(list(found.values()), path, _options(arguments))
    return _output(converted.recordings, converted.notes)


def run(arguments: argparse.Namespace) -> int:
    current().resolve({})  # a bad option is one error, not one for each file
    batch = Batch(arguments.paths, with_logs=True)
    done = list(batch.map(partial(_of_cassette, arguments=arguments), "Converting"))
    is_ours = arguments.to and destinations.absolute(arguments.to).name == destinations.FOLDER
    project = destinations.absolute(arguments.to).parent if is_ours else Path.cwd()
    folder, ids = (
        arguments.to or project / destinations.FOLDER,
        list(map(logs.id_scrubber(), arguments.conversation)),
    )
    writer = converting.OutputWriter(batch, arguments, (source.path for source, _ in done))
    for source, cassette in done:
        name = destinations.of_import(source, project)
        writer.write(
            source.path, folder / (name.with_name(destinations.of_part(name, ids)) if ids else name), cassette
        )
    if batch.logs:
        path = conversations.name_of_log(batch, arguments)
        output = conversations.from_log(batch, path, partial(_of_log, path=path, arguments=arguments))
        if output and output.calls:
            writer.write(path, folder / destinations.of_part(destinations.absolute(path), ids), output)
    return writer.finish()
