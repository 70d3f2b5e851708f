"""`--conversation`, by which `show` and `import` take some calls out of a log."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cuemark.cli.batch import Batch
from cuemark.errors import CassetteError
from cuemark.storage.logs.reading import Log

T = TypeVar("T")


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--conversation",
        action="append",
        default=[],
        metavar="ID",
        help="take only the conversation for which `check` prints this id; may be repeated",
    )


def name_of_log(batch: Batch, arguments: argparse.Namespace) -> Path:
    """The first of the given paths that is a log, or holds one."""
    first = next(iter(batch.logs))
    return next((path for path in map(Path, arguments.paths) if first.is_relative_to(path)), first)


def from_log(batch: Batch, path: Path, work: Callable[[Log], T]) -> T | None:
    """None if it cannot be done, and then `batch` has said why."""

    def attempt(log: Log) -> T | None:
        try:
            return work(log)
        except CassetteError as error:
            batch.fail(path, str(error))
            return None

    return batch.read_log(attempt)
