"""The cassettes in which the working tree differs from a commit."""

from __future__ import annotations

import io
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.review.changes import CassettePair, CassetteVersion, paired
from cuemark.storage.fileformat import document
from cuemark.storage.importers.reading import SUFFIXES, NotACassette
from cuemark.wire.text import one_line


@dataclass(frozen=True, slots=True)
class Commit:
    top: Path  # of the working tree
    id: str

    @classmethod
    def named(cls, ref: str) -> Commit:
        if not ref or ref.startswith("-"):
            raise CassetteError(f"{ref!r} is not a git ref. Give a branch, a tag or a commit.")
        alone = "To compare two cassettes or folders, use `cuemark diff A B`."
        try:
            top = Path(os.fsdecode(_git(Path(), "rev-parse", "--show-toplevel").removesuffix(b"\n")))
        except CassetteError as error:
            raise CassetteError(f"`cuemark diff` needs a git repository. {error} {alone}") from None
        try:
            return cls(top, _git(top, "rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip())
        except CassetteError:
            advice = alone if os.path.exists(ref) else "In a shallow clone, fetch it first."
            raise CassetteError(f"This git repository has no commit named {ref!r}. {advice}") from None

    def changed(self) -> list[str]:
        """The files that differ or are untracked, and have the suffix of a cassette."""
        listed = _git(self.top, "diff", "--name-only", "--no-renames", "-z", self.id, "--")
        listed += _git(self.top, "ls-files", "--others", "--exclude-standard", "-z")
        names = {name for name in os.fsdecode(listed).split("\0") if name.lower().endswith(SUFFIXES)}
        return sorted(names)

    def contents(self, names: list[str]) -> Iterator[tuple[str, bytes]]:
        """Those of the files that the commit has."""
        blobs = {}
        for entry in filter(None, _git(self.top, "ls-tree", "-r", "-z", self.id).split(b"\0")):
            head, _, path = entry.partition(b"\t")
            if head.startswith(b"100"):  # not a link or a submodule
                blobs[os.fsdecode(path)] = head.split()[2]
        names = [name for name in names if name in blobs]
        asked = b"".join(blobs[name] + b"\n" for name in names)
        answer = io.BytesIO(_git(self.top, "cat-file", "--batch", given=asked))
        for name in names:
            header = answer.readline().split()
            if len(header) != 3:
                raise CassetteError(f"This clone lacks the old content of {name}. Fetch it first.")
            data = answer.read(int(header[2]) + 1)[:-1]
            if data.startswith(b"version https://git-lfs"):
                data = _git(self.top, "cat-file", "--filters", f"{self.id}:{name}")
            yield name, data


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True)
    except OSError as error:
        raise CassetteError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        raise CassetteError(f"git says: {one_line(done.stderr.decode(errors='replace').strip(), 400)}.")
    return done.stdout


def _may_be_cassette(name: str, data: bytes) -> bool:
    """A repository has JSON and YAML of all kinds, and a fault in those is not ours to report."""
    return "cassettes" in Path(name).parts or b'"cuemark"' in data[:200] + data[-200:]


def changes_since(commit: Commit, ref: str) -> tuple[list[CassettePair], list[dict[str, str]]]:
    """The cassettes whose files differ, and the "file" and "error" of each that cannot be read."""
    before, after = dict[str, CassetteVersion](), dict[str, CassetteVersion]()
    errors = []

    def read(sides: dict[str, CassetteVersion], name: str, path: Path, shown: str) -> None:
        try:
            if _may_be_cassette(name, document.read(path) or b""):
                sides[name] = CassetteVersion.read(path, name)
        except NotACassette:
            pass
        except CassetteError as error:
            errors.append({"file": name, "error": str(error).replace(str(path), shown)})

    names = commit.changed()
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, data) in enumerate(commit.contents(names)):
            (copy := Path(scratch, f"{number}{Path(name).suffix}")).write_bytes(data)
            read(before, name, copy, f"{ref}:{name}")
    for name in names:
        if (path := commit.top / name).is_file() and not path.is_symlink():
            read(after, name, path, name)
    for error in errors:  # so that its other side does not pass for added or removed
        before.pop(error["file"], None)
        after.pop(error["file"], None)
    return paired(before, after), errors
