"""`cuemark export`: cassettes that vcrpy replays."""

from __future__ import annotations

import argparse
from pathlib import Path

from cuemark.cli import converting, suite
from cuemark.cli.batch import Batch
from cuemark.engine import loading
from cuemark.store import reading, vcr_writing
from cuemark.store.calls import StoredCalls
from cuemark.wire.secrets import REDACTED


def configure(parser: argparse.ArgumentParser) -> None:
    converting.configure(parser, "write here, under the same names (default: where pytest-recording looks)")


def _convert(path: Path) -> tuple[bytes, int, list[str]]:
    file = reading.read(path)
    if not isinstance(file, StoredCalls):
        raise reading.NotACassette(f"{path} is not a cuemark cassette.", path=path)
    calls, notes = [], []
    for index, recording in enumerate(loading.recordings_of(file)):
        request, response = recording.request, recording.response
        if request is None or not response.status:
            notes.append(f"Call {index} is left out: vcrpy cannot replay a call that got no answer.")
            continue
        if response.ending != "complete":
            notes.append(
                f"Call {index} ended early ({response.ending}); vcrpy serves what there is as complete."
            )
        if REDACTED in request.url.partition("?")[0]:
            notes.append(
                f"Call {index} has a scrubbed URL. vcrpy needs filter_sensitive_data for {REDACTED}."
            )
        calls.append((request, response))
    return vcr_writing.render(calls), len(calls), notes


def _root_and_module(path: Path) -> tuple[Path, Path] | None:
    """The pytest root above a test's cassette, and the test's file."""
    for folder in path.parents[1:]:
        if folder.name == suite.FOLDER:
            module = Path(f"{folder.parent / path.parent.relative_to(folder)}.py")
            if module.is_file():
                return folder.parent, module
    return None


def _places(paths: list[Path]) -> tuple[dict[Path, list[Path]], bool]:
    """Where pytest-recording looks for the calls of each cassette, and whether collecting failed."""
    modules: dict[Path, set[Path]] = {}
    for root, module in filter(None, map(_root_and_module, paths)):
        modules.setdefault(root, set()).add(module)
    for folder in {p for path in paths for p in path.parents if p.name == suite.FOLDER}:
        if any(path.parent == folder for path in paths):  # a shared cassette may be any test's
            modules.setdefault(folder.parent, set()).update(suite.test_files_near([folder], folder.parent))
    places: dict[Path, list[Path]] = {}
    failed = False
    for root, files in modules.items():
        found = suite.collect(sorted(files), root)
        failed |= found.failed
        for test in found.tests:
            places.setdefault(root / suite.FOLDER / test.ours, []).append(test.theirs)
    return places, failed


def run(arguments: argparse.Namespace) -> int:
    batch = Batch(arguments.paths)
    writer, places, failed = converting.Writer(batch, arguments, ()), dict[Path, list[Path]](), False
    if not arguments.to and not arguments.no_collect:
        places, failed = _places([suite.absolute(source.path) for source in batch.sources])
    for source, converted in batch.map(_convert, "Converting"):
        by_path = arguments.to / source.relative if arguments.to else source.path
        fallback = by_path.with_name(f"{reading.stem(source.path)}.yaml")
        for target in places.get(suite.absolute(source.path), [fallback]):
            writer.write([source.path], target, *converted)
    return writer.finish(failed)
