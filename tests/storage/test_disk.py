"""Replacing a file. Windows is simulated by a rename that is refused while the file is open."""

import itertools
import os
import stat
import threading

import needs
import pytest

from cuemark import CassetteFile, Frame
from cuemark.storage import disk


@pytest.fixture
def held_open(path, monkeypatch):
    """Holds an old file open for this many attempts to replace it."""
    path.write_bytes(b"old")
    rename = os.replace

    def hold(attempts):
        refusals = iter(range(attempts))

        def replace(source, target):
            if next(refusals, None) is not None:
                raise PermissionError(13, "Access is denied")
            rename(source, target)

        monkeypatch.setattr(os, "replace", replace)

    return hold


def test_a_save_waits_for_a_reader_to_close_the_file(path, held_open):
    held_open(3)
    disk.replace(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_file_that_stays_open_is_left_as_it_was(path, held_open):
    held_open(1000)
    with pytest.raises(PermissionError):
        disk.replace(path, b"new")
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"old"}


def test_removing_the_last_call_waits_for_a_reader_to_close_the_file(path, monkeypatch):
    file = CassetteFile(path)
    file.set("k", [Frame(b"data: one\n\n", 5.0)])
    with open(path, "rb") as reader:  # only Windows minds it
        monkeypatch.setattr(threading.Event, "wait", lambda event, seconds: reader.close())
        file.clear()
    assert not path.exists()


@needs.posix("file modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444], ids=oct)
def test_a_save_keeps_the_files_mode(path, mode):
    path.write_bytes(b"old")
    path.chmod(mode)
    disk.replace(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", mode)


@pytest.mark.skipif(os.name != "nt", reason="only Windows resolves a path in this way")
@pytest.mark.parametrize("looks_before", range(1, 5))
def test_a_file_keeps_its_lock_when_another_worker_makes_its_folder(tmp_path, monkeypatch, looks_before):
    path = tmp_path / "cassettes" / "app" / "shared.json"
    before = disk.locked(path).lock_file
    look, looks = os.path._getfinalpathname, itertools.count()

    def look_beside_a_worker(name):
        if next(looks) == looks_before:
            path.parent.mkdir(parents=True)
        return look(name)

    monkeypatch.setattr(os.path, "_getfinalpathname", look_beside_a_worker)
    assert [disk.locked(path).lock_file for _ in range(3)] == [before] * 3
    assert path.parent.exists()


@needs.posix("symbolic links")
def test_links_to_a_file_and_to_its_folder_share_its_lock(tmp_path):
    path = tmp_path / "cassettes" / "shared.json"
    (tmp_path / "folder").symlink_to(path.parent)
    (tmp_path / "file.json").symlink_to(path)
    names = [path, tmp_path / "folder" / path.name, tmp_path / "file.json"]
    locks = {disk.locked(name).lock_file for name in names}
    disk.replace(path, b"new")
    assert {disk.locked(name).lock_file for name in names} == locks != {disk.locked(tmp_path).lock_file}
    assert len(locks) == 1
