"""Where the cassettes of tests and fixtures live.

Two owners never get one file. Where version 1 had a name that two could share, a file of that name is
still replayed, and is still recorded to if nothing suggests a second owner.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import pytest

from cuemark import portable
from cuemark.errors import CassetteError
from cuemark.matching.config.options import Options
from cuemark.secrets import parameter_ids
from cuemark.secrets.roles import Rules

FOLDER = "cassettes"
FIXTURE_PREFIX = "fixture."
ROOT = pytest.StashKey[Path]()  # of the project of a test that has begun
_ID = pytest.StashKey[str]()
_MAX_LENGTH = 100
_UNPORTABLE = re.compile(r"[^A-Za-z0-9_.,=+\[\]-]+")
_HASH = re.compile(r"-[0-9a-f]{8}$")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]


def file_name(name: str, *, ambiguous: bool = False) -> str:
    """A name that any file system takes. Where that loses something, a hash keeps it distinct.

    Capitals in a parameter id count as a loss, since `[a]` and `[A]` are one file on macOS and Windows.
    """
    safe = _UNPORTABLE.sub("_", name)[:_MAX_LENGTH]
    parameters = name.partition("[")[2]
    if safe != name or ambiguous or parameters != parameters.lower() or _RESERVED.match(name):
        safe = f"{'_' if _RESERVED.match(name) else ''}{safe}-{_digest(name)}"
    return f"{safe}.json"


def function_in(file: str) -> str:
    """The start of a cassette's name, which all cases of its test or fixture share."""
    return _HASH.sub("", file.removesuffix(".json")).partition("[")[0]


# pathlib is slow, and each test of a file asks the same of these two.
_is_inside = lru_cache(maxsize=256)(Path.is_relative_to)


@lru_cache(maxsize=256)
def folder_of(root: Path, source: Path) -> Path:
    """The folder for the cassettes of a test file."""
    name = source.name.removesuffix(".py")
    if _is_inside(source, root):
        return root / FOLDER / source.relative_to(root).with_name(name)
    return root / FOLDER / f"{name}-{_digest(portable.relative(source, root))}"


def or_version_1(path: Path, root: Path, source: Path, *, name: str = "", is_recording: bool = False) -> Path:
    """`path`, unless the cassette exists only where version 1 put it. `name` is its file name there.

    Version 1 gave `a.py`, `a.txt` and an `a.py` outside the root one folder. A recording run leaves that
    folder to the Python file under the root, if there is one.
    """
    place = source if _is_inside(source, root) else root / source.name
    folder = place if source.is_dir() else place.with_suffix("")
    old = root / FOLDER / folder.relative_to(root) / (name or path.name)
    if path.exists() or not old.exists():
        return path
    is_anothers = is_recording and (owner := place.with_suffix(".py")) != source and owner.exists()
    return path if is_anothers else old


def without_secret(path: Path, name: str, rules: Rules, *, may_rename: bool) -> Path:
    """`path`, or a hashed name if the parameter id in `name` holds a secret. Recording renames the file."""
    if (safe := parameter_ids.hidden(name)) == name:
        return path
    function = name.partition("[")[0]
    hidden = path.with_name(file_name(safe, ambiguous=function != function.lower()))
    if hidden.exists():
        return hidden
    if (not may_rename and path.exists()) or not parameter_ids.has_secret(name, rules):
        return path
    try:
        path.rename(hidden)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise CassetteError(f"Cannot rename a cassette to {hidden}: {error.strerror}.", path=hidden) from None
    return hidden


def in_folder_of(root: Path, source: Path, name: str, *, is_recording: bool) -> Path:
    """The file `name` among the cassettes of `source`."""
    path = folder_of(root, source) / name
    if source.suffix == ".py" and _is_inside(source, root):  # version 1 had the same folder
        return path
    return or_version_1(path, root, source, is_recording=is_recording)


def name_of(node: pytest.Item | pytest.Collector) -> str:
    """A test's name with its classes, as in `TestAgent.test_turns[3]`."""
    names: list[str] = []
    for one in node.iter_parents():
        if isinstance(one, pytest.File):
            return ".".join(reversed(names))
        names.append(one.name)
    return ""


def _name_under(root: Path, item: pytest.Item) -> str:
    """`file::name`, with the file relative to `root`. Outside pytest's root, node ids are not distinct."""
    has_id = root == item.config.rootpath and _is_inside(item.path, root)
    source = item.nodeid.partition("::")[0] if has_id else portable.relative(item.path, root)
    return f"{source}::{name_of(item)}"


def id_of(item: pytest.Item) -> str:
    """What tells a test from all others of this run."""
    if _ID not in item.stash:
        item.stash[_ID] = _name_under(item.config.rootpath, item)
    return item.stash[_ID]


def user_of(item: pytest.Item, root: Path | None = None) -> str:
    """The name under which a shared cassette lists a test."""
    return _name_under(root or item.stash.get(ROOT, item.config.rootpath), item)


def is_for_outsider(folder: Path) -> bool:
    """Whether it is named as the folder of a test file outside the root."""
    return bool(_HASH.search(folder.name))


def was_recorded(path: Path, root: Path, source: Path) -> bool:
    """Whether `path` is a cassette of `source`, and not vcrpy's or that of a namesake under `root`."""
    is_its_place = _is_inside(source, root) or is_for_outsider(path.parent)
    return is_its_place and path.is_file() and b'"cuemark":' in path.read_bytes()


def shared_path(root: Path, name: str) -> Path:
    return root / FOLDER / (name if name.endswith(".json") else f"{name}.json")


def _has_other_case(path: Path) -> bool:
    names = os.listdir(path.parent) if path.parent.is_dir() else []
    return path.name not in names and path.name.lower() in map(str.lower, names)


class CassetteNames:
    """The cassettes of tests. A test keeps its file whichever other tests are collected."""

    def __init__(self, root: Path, collected: Iterable[pytest.Item]) -> None:
        self._root = root
        self._alike: dict[tuple[Path, str], list[pytest.Item]] = {}
        self._spellings: dict[tuple[Path, str], set[str]] = {}
        self._sources: dict[tuple[str, str], set[Path]] = {}
        for item in collected:
            name = name_of(item)
            function = name.partition("[")[0]
            self._alike.setdefault((item.path, name), []).append(item)
            self._spellings.setdefault((item.path, function.lower()), set()).add(function)
            self._sources.setdefault((item.path.stem, name), set()).add(item.path)

    def _distinct_name(self, item: pytest.Item) -> str:
        """Tests that a plugin collects under one name get numbers. Those of a file given twice do not."""
        name = name_of(item)
        alike = self._alike.get((item.path, name), ())
        rivals = [one for one in alike if one.parent is item.parent or one.nodeid != item.nodeid]
        return f"{name}#{rivals.index(item) + 1}" if item in rivals[1:] else name

    def path_of(self, item: pytest.Item, options: Options) -> Path:
        name = self._distinct_name(item)
        path = self._path_by_name(item, name, is_recording=options.saves)
        return without_secret(path, name, options.redact, may_rename=options.writes)

    def _path_by_name(self, item: pytest.Item, name: str, *, is_recording: bool) -> Path:
        root, source = self._root, item.path

        def place(file: str) -> Path:
            if is_recording and len(self._sources.get((source.stem, name), ())) > 1:
                return folder_of(root, source) / file
            return in_folder_of(root, source, file, is_recording=is_recording)

        plain, function = place(file_name(name)), name.partition("[")[0]
        is_like_a_fixture = name.startswith(FIXTURE_PREFIX)  # a doctest in fixture.py
        # The plain name may be that of vcrpy's own JSON file, which `cuemark migrate` leaves in place.
        may_be_vcrpys = source.parent == root and item.get_closest_marker("vcr")
        if function == function.lower() and not is_like_a_fixture and not may_be_vcrpys:
            return plain
        hashed = place(file_name(name, ambiguous=True))
        if is_like_a_fixture or len(self._spellings.get((source, function.lower()), ())) > 1:
            return hashed if is_recording or hashed.exists() or not plain.exists() else plain
        return hashed if hashed.exists() or (is_recording and _has_other_case(plain)) else plain
