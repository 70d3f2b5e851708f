"""`cuemark import`: other recorders' files as cuemark cassettes, where the same tests find them."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from cuemark import loading
from cuemark.cli import converting, suite
from cuemark.cli.batch import Batch, Source
from cuemark.config.run import current
from cuemark.fileformat.contents import Row, render
from cuemark.foreign import reading


def configure(parser: argparse.ArgumentParser) -> None:
    converting.configure(parser, "the folder of cuemark's cassettes (default: cassettes, in pytest's root)")
    parser.add_argument("--tenant", help="key the calls for this tenant, as the option of that name does")


def _convert(*paths: Path, tenant: str | None) -> converting.Output:
    options = current().resolve({} if tenant is None else {"tenant": tenant})
    rows, notes = list[Row](), list[str]()
    for path in paths:
        file = reading.read(path)
        if not isinstance(file, reading.Foreign):
            raise reading.NotACassette(f"{path} is a cuemark cassette already.", path=path)
        converted = loading.convert(file, path, options)
        rows += map(Row.of, converted.recordings)
        notes += converted.notes
    return converting.Output(render(rows), len(rows), notes)


def _by_path(source: Source, root: Path) -> Path:
    """The name of a file that no collected test has claimed, from the folder of our cassettes."""
    path, name = suite.absolute(source.path), reading.stem(source.path)
    if path.parent.parent.name == suite.FOLDER:  # pytest-recording's layout
        module = path.parent.parent.with_name(f"{path.parent.name}.py")
        if module.is_file() and module.is_relative_to(root):
            from cuemark.plugin import naming

            return module.relative_to(root).with_suffix("") / naming.file_name(name)
    return Path(*(part for part in source.relative.parent.parts if part != suite.FOLDER), f"{name}.json")


def run(arguments: argparse.Namespace) -> int:
    current().resolve({})  # a bad option is one error, not one for each file
    batch, convert = Batch(arguments.paths), partial(_convert, tenant=arguments.tenant)
    done = {source.path: (source, cassette) for source, cassette in batch.map(convert, "Converting")}
    is_ours = arguments.to and suite.absolute(arguments.to).name == suite.FOLDER
    project = suite.absolute(arguments.to).parent if is_ours else Path.cwd()
    found = suite.collect([] if arguments.no_collect else suite.test_files_near(done, project), project)
    folder = arguments.to or found.root / suite.FOLDER

    claims: dict[Path, dict[Path, None]] = {}
    for test, paths in suite.sources_of(found.tests, done):
        claims.setdefault(test.ours, {}).update(dict.fromkeys(paths))
    writer = converting.Writer(batch, arguments, done)
    for name, claimed in claims.items():
        paths = list(claimed)
        cassette = done[paths[0]][1] if len(paths) == 1 else convert(*paths)
        writer.write(paths, folder / name, cassette)
    owned = {path for claimed in claims.values() for path in claimed}
    for path, (source, cassette) in done.items():
        if path not in owned:
            notes = ["No collected test is named like this file."] if found.tests else []
            target = folder / _by_path(source, found.root)
            writer.write([path], target, replace(cassette, notes=notes + cassette.notes))
    return writer.finish(found.failed)
