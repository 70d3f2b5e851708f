"""What `cuemark import` and `export` share: their options, writing without loss, and the summary."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuemark.cli import TROUBLE, add_json_option, print_json
from cuemark.cli.batch import Batch
from cuemark.portable import identity
from cuemark.storage import disk
from cuemark.storage.logs.reading import format_of
from cuemark.wire.text import counted, one_line


@dataclass(frozen=True, slots=True)
class Output:
    """A converted cassette. `notes` are what the user should know before replaying it."""

    data: bytes
    calls: int
    notes: list[str]


def configure(parser: argparse.ArgumentParser, destination: str) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, or folders of them")
    parser.add_argument("--to", metavar="DIR", type=Path, help=destination)
    parser.add_argument("--force", action="store_true", help="replace files that exist with other content")
    parser.add_argument("--dry-run", action="store_true", help="say what would be written, and write nothing")
    add_json_option(parser)


def _file(path: Path) -> tuple[str, int | str]:
    """Names that differ in case are one file only where the file system says so."""
    try:
        return identity(path), path.stat().st_ino
    except OSError:
        return identity(path), os.path.realpath(path)


class OutputWriter:
    def __init__(self, batch: Batch, arguments: argparse.Namespace, originals: Iterable[Path]) -> None:
        self._batch, self._arguments = batch, arguments
        self._originals = set(map(_file, originals))
        self._sources: dict[tuple[str, int | str], Path] = {}  # of each file written
        self._written: list[dict[str, Any]] = []

    def _refusal(self, target: Path, data: bytes) -> str:
        if other := self._sources.get(_file(target)):
            return f"{other} has the same name there"
        if not target.exists():
            return ""
        if _file(target) in self._originals:
            return "that is an original. Give another folder with --to"
        if target.is_file() and format_of(target):
            return "that is a log. Give another folder with --to"
        if not self._arguments.force and target.read_bytes() != data:
            return "it exists with other content. Use --force to replace it"
        return ""

    def write(self, source: Path, target: Path, output: Output) -> None:
        target = target.relative_to(cwd) if target.is_relative_to(cwd := Path.cwd()) else target
        try:
            refusal = self._refusal(target, output.data)
            if not refusal and not self._arguments.dry_run:
                with disk.locked(target):
                    disk.replace(target, output.data)
        except OSError as error:
            refusal = error.strerror or str(error)
        if refusal:
            self._batch.fail(source, f"Cannot write {source} to {target}: {refusal}.")
            return
        self._sources[_file(target)] = source
        self._written.append(
            {"from": [str(source)], "to": str(target), "calls": output.calls, "notes": output.notes}
        )
        if not self._arguments.json:
            print(one_line(f"{source} -> {target}", 8192))
            for note in output.notes:
                print(f"  {one_line(note, 400)}")

    def finish(self, failed: bool = False) -> int:
        errors = self._batch.errors
        if self._arguments.json:
            print_json({"files": self._written, "errors": errors})
        else:
            calls = counted(sum(file["calls"] for file in self._written), "call")
            verb = "Would write" if self._arguments.dry_run else "Wrote"
            trouble = f"; {counted(len(errors), 'error')}" if errors else ""
            print(f"{verb} {calls} in {counted(len(self._written), 'cassette')}{trouble}.")
        return TROUBLE if failed else self._batch.status
