"""`cuemark export`: cassettes that vcrpy replays."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from cuemark.cli import converting, suite
from cuemark.cli.batch import Batch, InputFile
from cuemark.matching.sources import imported
from cuemark.secrets import parameter_ids
from cuemark.secrets.markers import REDACTED
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading, vcr_writing
from cuemark.wire.protocols import grpc


def configure(parser: argparse.ArgumentParser) -> None:
    converting.configure(parser, "write here, under the same names (default: where pytest-recording looks)")
    parser.add_argument(
        "--no-collect", action="store_true", help="name files by their paths, without importing test modules"
    )


def _convert(path: Path, user: str = "") -> converting.Output:
    """Of a shared cassette, only the calls of `user`: vcrpy would give it another test's answers."""
    file = reading.read(path)
    if not isinstance(file, StoredCalls):
        raise reading.NotACassette(f"{path} is not a cuemark cassette.", path=path)
    calls, notes = [], []
    names = {user, parameter_ids.hidden(user)}
    own = [index for index, row in enumerate(file.rows) if names.intersection(row.tests)]
    for index in own or range(len(file.entries)):
        recording = file.recording(index)
        request, response = recording.request, recording.response
        if request is None or not response.status:
            notes.append(f"Call {index} is left out: vcrpy cannot replay a call that got no answer.")
            continue
        if response.turn or grpc.is_call(request):
            kind = "a WebSocket" if response.turn else "gRPC"
            notes.append(f"Call {index} is left out: vcrpy cannot replay {kind}.")
            continue
        if response.ending != "complete":
            notes.append(
                f"Call {index} ended early ({response.ending}); vcrpy serves what there is as complete."
            )
        if REDACTED in request.url.partition("?")[0]:
            notes.append(
                f"Call {index} has a scrubbed URL. vcrpy needs filter_sensitive_data for {REDACTED}."
            )
        if recording.context.accepted:
            notes.append(f"Call {index} was answered for an earlier request, and vcrpy will not say so.")
            unknown = f"{request.headers.get(imported.UNKNOWN, '')} {imported.ANSWER}".strip()
            request = replace(request, headers={**request.headers, imported.UNKNOWN: unknown})
        calls.append((request, response))
    return converting.Output(vcr_writing.render(calls), len(calls), notes)


def _root_and_module(path: Path) -> tuple[Path, Path] | None:
    """The pytest root above a test's cassette, and the test's file."""
    for folder in path.parents[1:]:
        if folder.name == suite.FOLDER:
            module = Path(f"{folder.parent / path.parent.relative_to(folder)}.py")
            if module.is_file():
                return folder.parent, module
    return None


def _users(paths: list[Path]) -> tuple[dict[Path, list[suite.CollectedTest]], bool]:
    """The tests that use each cassette, and whether collecting failed."""
    modules: dict[Path, set[Path]] = {}
    shared_in: set[Path] = set()  # the roots with a cassette that may be any test's
    for path in paths:
        if owner := _root_and_module(path):
            modules.setdefault(owner[0], set()).add(owner[1])
        elif not _path_of_block(path):
            shared_in.update(folder.parent for folder in path.parents if folder.name == suite.FOLDER)
    for root in shared_in:
        modules.setdefault(root, set()).update(suite.test_files_in(root))
    users: dict[Path, list[suite.CollectedTest]] = {}
    failed = False
    for root, files in modules.items():
        found = suite.collect(sorted(files), root)
        failed |= found.failed
        for test in found.tests:
            users.setdefault(root / suite.FOLDER / test.ours, []).append(test)
    return users, failed


def _path_of_block(path: Path) -> Path | None:
    """The YAML file in the project that a plain `vcr.use_cassette` opens, if `path` is our file for it."""
    for folder in path.parents:
        if (folder.parent.name, folder.name) == (suite.FOLDER, "vcr") and not _root_and_module(path):
            theirs = path.relative_to(folder).with_suffix("")
            if theirs.suffix in (".yaml", ".yml", "") and "_up" not in theirs.parts:
                return folder.parents[1] / theirs
    return None


def _by_path(source: InputFile, to: Path | None) -> Path:
    if not to and (block := _path_of_block(suite.absolute(source.path))):
        return block
    name = reading.stem(source.path)
    path = to / source.relative if to else source.path
    return path.with_name(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")


def run(arguments: argparse.Namespace) -> int:
    batch = Batch(arguments.paths)
    done = list(batch.map(_convert, "Converting"))
    originals = [suite.absolute(source.path) for source, _ in done]
    users, failed = ({}, False) if arguments.to or arguments.no_collect else _users(originals)
    writer = converting.OutputWriter(batch, arguments, originals)
    for source, converted in done:
        tests = users.get(suite.absolute(source.path), [])
        for test in tests:
            is_shared = test.ours.parent.name != test.source.stem or len(tests) > 1
            writer.write(
                source.path, test.theirs, _convert(source.path, test.user) if is_shared else converted
            )
        if not tests:
            writer.write(source.path, _by_path(source, arguments.to), converted)
    return writer.finish(failed)
