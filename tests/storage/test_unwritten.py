"""Quick tests on one large cassette are written in batches, and no answer is lost by that."""

import json

import pytest

from cuemark import Recording, Request, Response
from cuemark.storage import disk, unwritten
from cuemark.storage.file_view import FileView
from cuemark.storage.fileformat.contents import Row, StoredCalls, render

SHARED = "The same long instructions in each request. " * 4


def call(key, size=1):
    body = json.dumps({"system": SHARED, "prompt": key}, separators=(",", ":")).encode()
    return Recording(Response(200, [], [b"x" * size]), Request("POST", "https://llm.example/", {}, body), key)


def add(path, key, size=1):
    file = FileView(path, test=key)
    file.is_batched = True
    file.save([call(key, size)])


def on_disk(path):
    calls = StoredCalls(path, path.read_bytes())
    recordings = [calls.recording(index) for index in range(len(calls.rows))]
    assert all(one.request.json["system"] == SHARED for one in recordings)
    return [one.key for one in recordings]


@pytest.fixture
def waiting(path, monkeypatch):
    """The file has "large", and "a" waits."""
    monkeypatch.setattr(unwritten, "BYTES_PER_S", 1)
    add(path, "large", unwritten.MIN_BYTES)
    add(path, "a")
    assert on_disk(path) == ["large"]
    yield
    unwritten.write_all()


def test_a_small_file_is_written_at_once(path, monkeypatch):
    monkeypatch.setattr(unwritten, "BYTES_PER_S", 1)
    add(path, "a"), add(path, "b")
    assert on_disk(path) == ["a", "b"]


def test_a_waiting_call_answers_and_is_written_in_the_end(path, waiting):
    seen = []
    unwritten.when_written(path, lambda: seen.append(on_disk(path)))
    assert FileView(path, test="other").get("a").key == "a"
    assert (unwritten.write_all(), seen) == ([], [["large", "a"]])


def test_any_other_change_writes_the_waiting_calls(path, waiting):
    file = FileView(path, test="large")
    file.is_batched = True
    file.save([], file.own())
    assert on_disk(path) == ["a"]


@pytest.mark.parametrize("theirs", [["large", "b"], ["b"], ["large", "a", "b"]])
def test_waiting_calls_follow_what_another_process_saved(path, waiting, theirs):
    disk.replace(path, render(Row.of(call(key), [key]) for key in theirs))
    add(path, "c")
    unwritten.write_all()
    assert on_disk(path) == [*dict.fromkeys([*theirs, "a", "c"])]


def test_answers_stay_in_the_journal_if_the_file_cannot_be_written(path, waiting):
    cleared = []
    unwritten.when_written(path, lambda: cleared.append(True))
    path.write_text("{")
    [error] = unwritten.write_all()
    assert (error.path, cleared, path.read_text()) == (path, [], "{")
