"""Options as pytest's users give them: flags, markers and `[tool.cuemark]`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pytest

from cuemark.errors import OptionError
from cuemark.matching.config import options
from cuemark.matching.config import run as settings
from cuemark.plugin.projects import Project


def from_flags(arguments: Any, root: str) -> settings.Run:
    """The settings of a run. A bad flag or file is a usage error."""
    given = {"record": arguments.cassette_record, "replay": arguments.cassette_replay}
    try:
        flags = options.check({name: value for name, value in given.items() if value}, "the command line")
        settings.from_pyproject.cache_clear()
        settings.from_pyproject(root)
    except OptionError as error:
        raise pytest.UsageError(str(error)) from None
    return settings.Run(root, flags, arguments.no_cassettes)


def for_project(run: settings.Run, project: Project) -> settings.Run:
    """`run` with one project's root and settings. Its sets and dicts stay shared by all projects."""
    table = settings.of_package(project.root, project.package, is_own_root=project.is_own_root)
    return replace(run, root=str(project.root), settings=table)


def from_markers(markers: Iterable[pytest.Mark]) -> tuple[str | None, Mapping[str, Any]]:
    """The shared cassette's name, if any, and checked options. The closest marker comes first, and wins."""
    name, layers = None, []
    for marker in markers:
        if len(marker.args) > 1 or not all(
            arg and (isinstance(arg, str) or hasattr(arg, "__fspath__")) for arg in marker.args
        ):
            raise OptionError(
                "@pytest.mark.cassette takes the name of a shared cassette, then options by keyword."
            )
        name = name or next(map(os.fspath, marker.args), None)
        if marker.kwargs:
            layers.append(options.check(marker.kwargs, "@pytest.mark.cassette"))
    return name, options.combine(*reversed(layers))
